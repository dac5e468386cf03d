import type { AssistantMessage } from "@earendil-works/pi-ai";
import * as v from "valibot";
import { Selectors } from "../../protocol/job.ts";
import { ProcessId, ToolCall } from "../../protocol/messages.ts";
import { isInOwnCheckout, Place, Refusal } from "./changes/applied.ts";
import { Flag } from "./changes/flags.ts";
import type { SavedWork } from "./changes/worktree.ts";
import { Changes, IgnoredFiles, Worktree, WorktreeLocation } from "./changes/worktree.ts";
import { RunCommandOptions, Sandbox, WorkerKind } from "./options.ts";
import { Owner } from "./owner.ts";

const Count = v.optional(v.number(), 0);
const Text = v.optional(v.string());
const Texts = v.optional(v.array(v.string()));

export const RunId = v.pipe(v.string(), v.uuid());

export const RunState = v.picklist(["running", "completed", "failed", "stopped"]);
export type RunState = v.InferOutput<typeof RunState>;

/** The code is any string, because adopted runs keep the codes of the tool that stored them. */
export const RunError = v.object({ code: v.string(), message: v.string() });

/** Tokens, and cost in US dollars, over all attempts. */
export const Accounting = v.object({
  input: Count,
  output: Count,
  cacheRead: Count,
  cacheWrite: Count,
  cost: Count,
  /** True if part of the total is estimated, because a provider reported no usage for a response. */
  estimated: v.optional(v.boolean()),
});
export type Accounting = v.InferOutput<typeof Accounting>;

export const Progress = v.object({
  state: v.optional(
    v.object({
      model: v.optional(v.object({ provider: v.string(), model: v.string(), thinking: Text })),
      thinking: Text,
      tools: v.optional(v.array(v.string()), []),
    }),
    {},
  ),
  accounting: v.optional(Accounting, {}),
  toolCalls: v.optional(v.array(ToolCall), []),
  /** Counts those that `toolCalls` has dropped too. */
  toolCallCount: v.optional(v.number()),
  /** The newest call's name and main argument, until the run ends. */
  lastToolCall: Text,
  activity: v.optional(
    v.object({ kind: v.picklist(["reasoning", "text", "tool", "waiting"]), text: v.string(), detail: Text }),
  ),
  lastEventAt: v.optional(v.number()),
});
export type Progress = v.InferOutput<typeof Progress>;

/** The public fields of a run, apart from its value. */
export const RunStatus = v.object({
  id: RunId,
  state: RunState,
  label: Text,
  role: Text,
  /** The start of the prompt, for a run with no label. */
  excerpt: Text,
  mode: v.picklist(["background", "foreground"]),
  sessionId: v.optional(v.pipe(v.string(), v.maxLength(256))),
  cwd: Text,
  worker: v.optional(WorkerKind),
  /** The host name of the node that last executed the run, if it came from a queue. */
  machine: Text,
  startedAt: v.number(),
  finishedAt: v.optional(v.number()),
  attempts: v.number(),
  progress: Progress,
  error: v.optional(RunError),
  /** The verify command that its answer passed. */
  verifiedBy: Text,
  /** The last text that a failed or stopped run wrote. */
  partial: Text,
  /** Accepted steering that never reached the model. */
  undelivered: Texts,
  warnings: Texts,
  transcriptPath: Text,
  worktree: v.optional(WorktreeLocation),
  changes: v.optional(Changes),
  /** Present if its changes may weaken the check. */
  flags: v.optional(v.array(Flag)),
  ignoredFiles: v.optional(IgnoredFiles),
  retryOf: Text,
  continues: Text,
  /** The run whose changes this one corrects, so that they merge and pass with others. */
  repairs: Text,
  /** The next run of its task: a continuation, a retry or a repair. See `latest.ts`. */
  successor: Text,
  /** The run that took this one's place: a retry, or the best of several attempts. */
  replacedBy: Text,
  batch: Text,
  /** Present if its commands run in a sandbox. */
  sandbox: v.optional(Sandbox),
  /** The ID of the parent run. */
  parent: Text,
  /** True if the run's manager is a separate process, which outlives Pi. */
  detached: v.optional(v.boolean()),
});
export type RunStatus = v.InferOutput<typeof RunStatus>;

/** The restrictions that a run passes down. They also bind each retry and continuation of the run below. */
export const Inherited = v.object({
  /** The ID of the run that they come from. */
  from: v.string(),
  /** That run's depth. */
  depth: v.number(),
  maxDepth: v.number(),
  limits: v.array(Selectors),
  sandbox: v.optional(Sandbox),
});
export type Inherited = v.InferOutput<typeof Inherited>;

/** What the store and `status.json` hold. `partial` and `undelivered` are kept current, in case the owner dies. */
export const RunRecord = v.object({
  ...RunStatus.entries,
  /** Orders runs that started in the same millisecond. */
  sequence: v.number(),
  trusted: v.optional(v.boolean()),
  approved: v.optional(v.boolean()),
  turns: v.optional(v.number()),
  /** Identifies the last counted turn by its timestamp, or is 0. After a crash the transcript may hold later turns. */
  countedUntil: v.optional(v.number()),
  /** True for a continuation without a message, which finishes the earlier run's task. */
  isSameTask: v.optional(v.boolean()),
  inherited: v.optional(Inherited),
  /** For each child run that has not finished: how much of its usage this record's totals include. */
  childRuns: v.optional(v.record(v.string(), v.object({ accounting: Accounting, turns: v.number() }))),
  /** The child runs whose outcomes its model has been promised, and not yet given. */
  dueRuns: Texts,
  /** Where its changes have gone, oldest first. Only a checkout's log adds to it. See `applied.ts`. */
  appliedTo: v.optional(v.array(Place)),
  refusal: v.optional(Refusal),
  /** The runs that were started to repair its changes, oldest first. */
  repairedBy: Texts,
  /** Command options that override the settings. A retry or a continuation inherits them. */
  verification: v.optional(RunCommandOptions),
  verifyRoundsUsed: v.optional(v.number()),
  /** The end of what the verify command last printed. */
  verifyOutput: Text,
  /** For a batch's run: the version of each file that it read, by its path from `cwd`, and whether it wrote any. */
  filesRead: v.optional(v.record(v.string(), v.string())),
  hasWritten: v.optional(v.boolean()),
  /** Whether its changes have been put through the rules that give `flags`. */
  isJudged: v.optional(v.boolean()),
  wasDiscarded: v.optional(v.boolean()),
  /** What `undo` needs to bring discarded work back, which may be a kept worktree. `tip` is where its branch was. */
  discarded: v.optional(v.object({ checkout: Worktree, changes: v.optional(Changes), tip: Text })),
  /** Why the run failed, in more detail than the error code. See `Ending`. */
  cause: Text,
  /** Adopted from pi-extensible-workflows, so its folder is never written. */
  adopted: v.optional(v.boolean()),
  owner: v.optional(Owner),
  commands: v.optional(v.array(ProcessId)),
  /** The run's worktree. The key keeps the name under which it was first stored. */
  checkout: v.optional(Worktree),
});
export type RunRecord = v.InferOutput<typeof RunRecord>;

export const RunSummary = v.object({
  ...v.pick(RunStatus, ["id", "state", "label", "role", "excerpt", "mode", "sessionId", "cwd"]).entries,
  ...v.pick(RunStatus, ["startedAt", "finishedAt", "continues", "successor", "replacedBy", "batch", "parent"]).entries,
  /** In US dollars. */
  cost: v.optional(v.number()),
  /** The number of files that it changed, until they are applied or discarded. */
  unapplied: v.optional(v.number()),
  /** The number of flags on those changes, if they have any. */
  flagged: v.optional(v.number()),
  /** The error's message in short, if it failed. */
  reason: Text,
  /** True if it ended with a question. */
  asked: v.optional(v.boolean()),
});
export type RunSummary = v.InferOutput<typeof RunSummary>;

/** Whether some manager still has work to do on the run. */
export function needsAttention(record: RunRecord): boolean {
  return record.owner !== undefined || hasWorktree(record);
}

export function hasWorktree({ checkout: worktree }: RunRecord): boolean {
  return worktree !== undefined && worktree.phase !== "removed";
}

export function withWarning(record: RunRecord, warning: string | undefined): RunRecord {
  return warning ? { ...record, warnings: [...new Set(record.warnings).add(warning)] } : record;
}

export type Spending = Pick<AssistantMessage, "provider" | "model" | "usage">;

export const TOKEN_KINDS = ["input", "output", "cacheRead", "cacheWrite"] as const;

export function tokensOf(accounting: Omit<Accounting, "cost">): number {
  return TOKEN_KINDS.reduce((sum, kind) => sum + accounting[kind], 0);
}

/** Returns the run's unapplied changes. Applied ones are in the parent's files, where a new worktree starts. */
export function unappliedWork(record: RunRecord): SavedWork | undefined {
  const { changes, checkout: worktree } = record;
  if (!changes || isInOwnCheckout(record) || !worktree?.base) return undefined;
  const { base, saved, head, published, includes, installedLockfiles } = worktree;
  return { branch: changes.branch, base, saved, head, published, includes, installedLockfiles };
}

/** The same, for another run to start from. That run's changes will include this one's. */
export function workToBuildOn(record: RunRecord): SavedWork | undefined {
  const work = unappliedWork(record);
  return work?.saved ? { ...work, includes: [{ id: record.id, saved: work.saved }, ...(work.includes ?? [])] } : work;
}

/** As `provider/id`. */
export function modelNameOf({ progress: { state } }: RunStatus): string | undefined {
  return state.model && `${state.model.provider}/${state.model.model}`;
}
