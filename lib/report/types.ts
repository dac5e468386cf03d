// A report as data. The page's script, which runs in a browser, shares these types.

import type { ResultLine } from "../batch/input/read-results.ts";
import type { Flag } from "../domain/flags.ts";
import type { FileStat } from "../worktrees/patch.ts";

export type Key = string | number;

export interface TaskFacts extends Pick<ResultLine, "id" | "state" | "error" | "flags"> {
  key: Key;
  label: string;
  cost: number;
  tokens: number;
  startedAt?: number;
  finishedAt?: number;
  files: FileStat[];
  changes?: "unapplied" | "applied" | "discarded";
  /** Why the last apply left its changes out. */
  refusal?: string;
  /** It completed in a worktree, and left nothing there. */
  isUnchanged: boolean;
  attempts: NonNullable<ResultLine["attempts"]>;
}

export interface FailureGroup {
  code: string;
  keys: Key[];
  example: { key: Key; id: string | null; message: string };
  /** The command to run next. */
  next: string;
}

export type Standing = "merged" | "waiting" | "flagged" | "refused" | "failed" | "discarded" | "noChanges";

export interface Report {
  totals: Record<"tasks" | "completed" | "failed" | "running" | "left" | "cost" | "tokens" | "unapplied", number>;
  /** Each task that has a result is in exactly one of these. */
  standing: Record<Standing, Key[]>;
  /** Largest first. */
  failures: FailureGroup[];
  unchanged: Key[];
  /** The completed tasks whose changes may weaken the check. */
  flagged: { key: Key; flags: Flag[] }[];
  scratchFiles: { key: Key; files: string[] }[];
  sharedFiles: { file: string; keys: Key[] }[];
  /** `typical` is the median. Size is in changed lines. */
  outliers: Record<"cost" | "size", { typical: number; keys: Key[] }>;
  models: { model: string; attempts: number; passed: number; cost: number }[];
}

/** Each part is absent if the task has none, or if the page had no room for it. */
export type TaskDetail = Partial<Record<"prompt" | "answer" | "verify" | "diff" | "transcript", string>> & {
  leftOut?: string[];
};

export interface PageData {
  title: string;
  report: Report;
  tasks: TaskFacts[];
  /** How many tasks have some of their detail left out. */
  abridged: number;
}
