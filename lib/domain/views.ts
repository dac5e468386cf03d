// What callers are shown of a record.

import { oneLine } from "../shared/text/plain.ts";
import { clip, clipMiddle } from "../shared/text/wording.ts";
import { type ChangeState, changeStateOf } from "./changes/applied.ts";
import type { Latest } from "./latest.ts";
import { type RunRecord, type RunState, RunStatus, RunSummary, type Spending } from "./record.ts";
import type { RunRequest } from "./request.ts";
import { shownCommand } from "./verify-command.ts";

export type RunDetail = RunStatus & { value?: unknown };

export type Action = "steer" | "stop" | "retry" | "continue" | "apply" | "discard" | "undo";

/** A run with its prompt (undefined if the request cannot be read) and the actions that it now allows. */
export type DescribedRun = RunDetail & {
  prompt: string | undefined;
  live?: { text?: string; systemPrompt?: string };
  can?: Action[];
  changeState?: ChangeState;
  /** Present if it has a successor. */
  latest?: Latest<string>;
};

/** The events that a manager emits. */
export interface RunEvents {
  launched: [status: RunStatus, launch: { request: RunRequest; showsInWidget: boolean }];
  progress: [status: RunStatus, launch: { request: RunRequest }];
  /** The user has sent a foreground run to the background. */
  backgrounded: [status: RunStatus, launch: { showsInWidget: boolean }];
  /** An invocation of a batch has ended, and all its runs have settled. */
  batchEnded: [];
  /** Emitted once for each run, before anything that awaits the run resumes. */
  settled: [detail: RunDetail, launch: { request: RunRequest; spending: Spending[]; followUpChars: number }];
}

const REASON_LIMIT = 130;

const ANSWER_FIELDS = [
  "id",
  "state",
  "value",
  "error",
  "partial",
  "undelivered",
  "warnings",
  "worktree",
  "changes",
  "flags",
  "ignoredFiles",
] as const;

/** The answer to a launch: only the ID and state for a background run, and the outcome too for a foreground one. */
export type RunAnswer = Pick<RunDetail, (typeof ANSWER_FIELDS)[number]> & {
  /** Says why a foreground run is still running. */
  note?: string;
};

export function summaryOf(run: RunStatus & Pick<RunRecord, "appliedTo" | "checkout">): RunSummary {
  const { progress, changes, state } = run;
  const isWaiting = changeStateOf(run) === "unapplied" && !run.replacedBy && state !== "running";
  const unapplied = isWaiting ? changes?.files.length : undefined;
  return pick(
    {
      ...run,
      cost: progress.accounting.cost,
      unapplied,
      flagged: (unapplied && run.flags?.length) || undefined,
      asked: run.error?.code === "NEEDS_INPUT" || undefined,
      reason: run.error && reasonOf(run.error),
    },
    Object.keys(RunSummary.entries) as (keyof RunSummary)[],
  );
}

/** A question usually comes last, after what led to it. An error begins with its cause. */
function reasonOf({ code, message }: NonNullable<RunStatus["error"]>): string {
  const shorten = code === "NEEDS_INPUT" ? clipMiddle : clip;
  return shorten(oneLine(shorten(message, 1000)), REASON_LIMIT);
}

export function needsAnswer({ asked, successor }: RunSummary): boolean {
  return !!asked && !successor;
}

export interface RunFilter {
  sessionId?: string;
  state?: RunState;
  /** Runs in this directory or below it. */
  directory?: string;
  /** The start of a batch's ID. */
  batch?: string;
  /** Return at most this many of the newest runs, without scanning the whole store. */
  newest?: number;
}

export function statusOf(record: RunRecord): RunStatus {
  const verifiedBy = record.verifiedBy && shownCommand(record.verifiedBy, record.verification?.verifyVariables);
  const hidden = record.state === "running" && { partial: undefined, undelivered: undefined, changes: undefined };
  const shown = { ...record, verifiedBy, ...hidden };
  const flags = shown.changes && shown.flags;
  // The JSON round trip copies a live run, and gives it the same shape that it will have when read from the store.
  return JSON.parse(JSON.stringify(pick({ ...shown, flags }, Object.keys(RunStatus.entries) as (keyof RunStatus)[])));
}

export function detailOf(record: RunRecord, value: unknown): RunDetail {
  return record.state === "completed" ? { ...statusOf(record), value } : statusOf(record);
}

export function answerOf(detail: RunDetail): RunAnswer {
  return pick(detail, ANSWER_FIELDS);
}

function pick<T, Key extends keyof T>(source: T, keys: readonly Key[]): Pick<T, Key> {
  const present = keys.filter((key) => source[key] !== undefined);
  return Object.fromEntries(present.map((key) => [key, source[key]])) as Pick<T, Key>;
}

export function nameOf({ label, excerpt, role }: Pick<RunSummary, "label" | "excerpt" | "role">): string {
  return oneLine((label ?? excerpt ?? role ?? "subagent").slice(0, 256));
}

export function shortId(id: string): string {
  return oneLine(id.slice(0, 8));
}

/** One line of a follow-up, and what the terminal needs to draw it. */
export interface Notice {
  id: string;
  state: RunStatus["state"];
  name: string;
  /** Shown beside the name. */
  detail: string;
  /** Present if the run ended with a question. */
  question?: string;
  /** What the model reads. */
  text: string;
  /** When the run ended. */
  finishedAt?: number;
  /** A quiet notice waits for the model's next turn instead of starting one. */
  isQuiet?: boolean;
}
