import type { Cap } from "./cap.ts";
import type { TaskResult } from "./task.ts";

interface Tally {
  completed: number;
  failed: number;
  running: number;
  /** The completed tasks whose changes have yet to be applied. */
  unapplied: number;
  /** Those of the settled tasks, and how many of them were read from a cache. */
  inputTokens: number;
  cachedTokens: number;
}

export interface BatchProgress extends Tally {
  total: number;
  /** How many results come from earlier sittings. */
  resumed: number;
  costUsd: number;
  tokens: number;
  isEstimated: boolean;
  reached: Cap["reached"];
  /** Whether a rate limit is holding the batch back. */
  isSlowed: boolean;
}

export function newTally(): Tally {
  return { completed: 0, failed: 0, running: 0, unapplied: 0, inputTokens: 0, cachedTokens: 0 };
}

export function count({ state, changes, accounting }: TaskResult, tally: Tally): void {
  tally[state === "completed" ? "completed" : "failed"]++;
  if (state === "completed" && changes && !changes.applied) tally.unapplied++;
  tally.inputTokens += accounting.input + accounting.cacheRead + accounting.cacheWrite;
  tally.cachedTokens += accounting.cacheRead;
}
