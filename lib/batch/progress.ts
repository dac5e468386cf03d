import type { Activity } from "./backend.ts";
import type { TaskResult } from "./task.ts";

interface Tally {
  completed: number;
  failed: number;
  /** The failed tasks that met trouble with the machine, and which the next invocation goes on with. */
  resumable: number;
  /** The completed tasks whose changes have yet to be applied. */
  unapplied: number;
  /** The input tokens of the settled tasks, and how many of those were read from a cache. */
  inputTokens: number;
  cachedTokens: number;
}

export interface BatchProgress extends Tally, Activity {
  total: number;
  /** How many results come from earlier invocations. */
  resumed: number;
}

export function newTally(): Tally {
  return { completed: 0, failed: 0, resumable: 0, unapplied: 0, inputTokens: 0, cachedTokens: 0 };
}

export function count({ state, changes, accounting }: TaskResult, tally: Tally): void {
  tally[state === "completed" ? "completed" : "failed"]++;
  if (state === "completed" && changes && !changes.applied) tally.unapplied++;
  tally.inputTokens += accounting.input + accounting.cacheRead + accounting.cacheWrite;
  tally.cachedTokens += accounting.cacheRead;
}
