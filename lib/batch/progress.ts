import type { Amount } from "../domain/batch.ts";
import { changeStateOf } from "../domain/changes/applied.ts";
import { type RunRecord, tokensOf } from "../domain/record.ts";
import type { Activity } from "./backend.ts";
import { add } from "./budget/estimator.ts";
import type { TaskResult } from "./task.ts";

export interface Tally {
  completed: number;
  failed: number;
  /** The failed tasks that met trouble with the machine, and which the next invocation goes on with. */
  resumable: number;
  /** The completed tasks whose changes have yet to be applied. */
  unapplied: number;
  /** The input tokens of the settled tasks, and how many of those were read from a cache. */
  inputTokens: number;
  cachedTokens: number;
  /** What the settled tasks cost, without the running ones. */
  settledSpent: Amount;
}

export interface BatchProgress extends Tally, Activity {
  total: number;
  /** How many results come from earlier invocations. */
  resumed: number;
}

export function newTally(): Tally {
  return {
    completed: 0,
    failed: 0,
    resumable: 0,
    unapplied: 0,
    inputTokens: 0,
    cachedTokens: 0,
    settledSpent: { cost: 0, tokens: 0 },
  };
}

/** Only the run's `record` shows that its changes have been committed to a branch, or why it failed. */
export function count({ state, changes, accounting }: TaskResult, record: RunRecord | undefined, tally: Tally): void {
  if (state === "completed") tally.completed++;
  else tally.failed++;
  if (state === "failed" && record?.cause === "machine") tally.resumable++;
  if (state === "completed" && changeStateOf(record ?? { changes }) === "unapplied") tally.unapplied++;
  tally.inputTokens += accounting.input + accounting.cacheRead + accounting.cacheWrite;
  tally.cachedTokens += accounting.cacheRead;
  add(tally.settledSpent, { cost: accounting.cost, tokens: tokensOf(accounting) });
}
