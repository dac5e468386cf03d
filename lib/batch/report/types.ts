// A report as data. The page's script, which runs in a browser, shares these types.

import type { Flag } from "../../domain/changes/flags.ts";
import type { FileStat } from "../../git/patch.ts";
import type { ResultLine } from "../input/read-results.ts";

export type Key = string | number;

/** A place that a change rewrites: the old file's lines from `from` up to `to`, which are equal for an addition. */
export interface Edit {
  from: number;
  to: number;
  /** Whether `apply` would join it with other additions at that place. */
  isJoinable: boolean;
  checksum: number;
}

export type ChangedFile = FileStat & { edits?: Edit[] };

/** A run that belongs to a task, and is not its result. */
export interface OtherRun extends Pick<ResultLine, "id" | "state" | "error" | "flags"> {
  kind: "repair" | "beforeRepair" | "attempt";
  model?: string;
  cost: number;
}

export interface TaskFacts extends Pick<ResultLine, "id" | "state" | "error" | "flags"> {
  key: Key;
  label: string;
  /** As in its record. */
  cause?: string;
  /** The line of its error that says what went wrong. */
  reason?: string;
  isStored: boolean;
  /** Whether its row sets `timeoutMs`. */
  hasOwnTimeout: boolean;
  model?: string;
  /** Of all its attempts, continuations and repairs. */
  cost: number;
  tokens: number;
  startedAt?: number;
  finishedAt?: number;
  files: ChangedFile[];
  /** The runs whose changes are the task's. See `Latest`. */
  changed: string[];
  others: OtherRun[];
  changes?: "unapplied" | "applied" | "discarded";
  /** Why the last apply left its changes out. */
  refusal?: string;
  /** It completed in a worktree, and left nothing there. */
  isUnchanged: boolean;
  attempts: NonNullable<ResultLine["attempts"]>;
}

export interface FailureGroup {
  code: string;
  reason: string;
  keys: Key[];
  example: { key: Key; id: string | null; message: string };
  /** The command to run next. Absent if the store knows neither the batch nor its runs. */
  next?: string;
}

export type Standing = "merged" | "waiting" | "flagged" | "refused" | "failed" | "discarded" | "noChanges";

export interface Report {
  totals: Record<"tasks" | "completed" | "failed" | "running" | "left" | "cost" | "tokens" | "unapplied", number>;
  /**
   * These add up to `totals.cost`. `otherRuns` were replaced or interrupted, and so are no task's result. `cutOff` is an
   * estimate for the requests that got no answer.
   */
  costs: Record<"tasks" | "repairs" | "otherRuns" | "cutOff", number>;
  running: Key[];
  /** Each task that has a result is in exactly one of these. */
  standing: Record<Standing, Key[]>;
  /** Largest first. */
  failures: FailureGroup[];
  unchanged: Key[];
  /** The completed tasks whose changes may weaken the check. */
  flagged: { key: Key; flags: Flag[] }[];
  scratchFiles: { key: Key; files: string[] }[];
  /** Files in which the edits of several tasks overlap. */
  sharedFiles: { file: string; keys: Key[] }[];
  /** `typical` is the median. Size is in changed lines. */
  outliers: Record<"cost" | "size", { typical: number; keys: Key[] }>;
  models: { model: string; attempts: number; passed: number; cost: number }[];
}

export interface FileDiff {
  path: string;
  text: string;
  /** How many lines of the file's diff are missing from the end of `text`, in whole or in part. */
  cutLines: number;
}

/** Each part is absent if the run has none, or if the page had no room for it. */
export interface RunContent extends Partial<Record<"prompt" | "answer" | "verify" | "transcript", string>> {
  changes?: { id: string; files: FileDiff[] }[];
  leftOut?: string[];
}

export interface TaskDetail {
  own: RunContent;
  /** In the order of the task's `others`. */
  others: RunContent[];
}

export interface PageData {
  /** A digest of the content, under which the browser keeps the ticks. */
  id: string;
  title: string;
  report: Report;
  tasks: TaskFacts[];
  /** How many tasks have some of their detail left out. */
  abridged: number;
}
