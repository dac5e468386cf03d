// Everything that the coordinator and the worker nodes send each other. Each side validates what it reads.

import { isAbsolute } from "node:path";
import * as v from "valibot";
import { ContextScope, Selectors, ThinkingLevel } from "../../../protocol/job.ts";
import { RunSettings } from "../../config/settings.ts";
import { Changes } from "../../domain/changes/worktree.ts";
import { Scope, TaskCheck, WorktreeSetup } from "../../domain/options.ts";
import { RunId, RunRecord } from "../../domain/record.ts";
import { RunRequest } from "../../domain/request.ts";
import { describeIssues, invalid } from "../../shared/input/issues.ts";
import { BatchSettings } from "../task.ts";

export const VERSION = 3;
export const LIMITS_MIB = { code: 256, changes: 64, transcript: 64 };

const Version = v.literal(
  VERSION,
  ({ received }) =>
    `is ${received}, and this release reads ${VERSION}. Install the same release of pi-subagent-pool on each machine`,
);
const Commit = v.pipe(v.string(), v.regex(/^[\da-f]{40,64}$/, "must be a commit"));
const Line = v.pipe(v.string(), v.maxLength(2000));
const Choice = v.object({ model: Line, thinking: ThinkingLevel });

export const InsidePath = v.pipe(
  v.string(),
  v.check(
    (path) => !isAbsolute(path) && !/(^|[\\/])(\.\.|\.git)([\\/]|$)|\0/i.test(path),
    "must stay inside the working tree",
  ),
);

/** The settings that all of a batch's jobs share. */
export const BatchHeader = v.object({
  version: Version,
  /** A commit of the coordinator's files, which every task starts from. */
  snapshot: Commit,
  /** The coordinator's directory in the repository. */
  prefix: InsidePath,
  trusted: v.boolean(),
  ...v.pick(BatchSettings, ["maxCostUsd", "maxTokens", "concurrency", "keepGoing", "retryFailed"]).entries,
  /** Tells the nodes to stop their jobs and return them to the queue. */
  isRecalled: v.boolean(),
});
export type BatchHeader = v.InferOutput<typeof BatchHeader>;

/** A task's plan, without its request and without any path of one machine. Most of a batch's tasks share one spec. */
export const JobSpec = v.object({
  ...Choice.entries,
  fallbacks: v.array(Choice),
  /** The built-in tools that the coordinator has, and so can allow. */
  tools: v.array(Line),
  selectors: v.array(Selectors),
  contextFiles: v.array(ContextScope),
  basePrompt: v.optional(v.string()),
  appendPrompt: v.optional(v.string()),
  /** The entries of the conversation that a task forks. */
  entries: v.string(),
  settings: v.object({
    ...v.omit(RunSettings, ["detach", "fallbackModels", "scope"]).entries,
    scopes: v.optional(v.array(Scope)),
    worktreeSetup: v.optional(v.strictObject({ ...WorktreeSetup.entries, copy: v.optional(v.array(InsidePath)) })),
  }),
});
export type JobSpec = v.InferOutput<typeof JobSpec>;

/** A job's ID is that of its run in the coordinator's store. `terms` is the name of its `JobSpec`. */
export const QueueJob = v.object({
  version: Version,
  id: RunId,
  request: RunRequest,
  check: v.optional(TaskCheck),
  terms: Line,
});
export type QueueJob = v.InferOutput<typeof QueueJob>;

/** A run's current state, without any path of one machine. Its transcript and commits are stored beside it. */
export const CheckpointSummary = v.object({
  record: v.object({
    ...v.pick(RunRecord, ["state", "label", "role", "worker", "machine", "startedAt", "finishedAt"]).entries,
    ...v.pick(RunRecord, ["sequence", "attempts", "progress", "turns", "countedUntil", "verifyRoundsUsed"]).entries,
    ...v.pick(RunRecord, ["error", "cause", "verifiedBy", "partial", "undelivered", "warnings"]).entries,
    ...v.pick(RunRecord, ["filesRead", "hasWritten", "verifyOutput", "sandbox"]).entries,
  }),
  value: v.optional(v.unknown()),
  work: v.optional(v.object({ base: Commit, saved: Commit, credentialIn: Changes.entries.credentialIn })),
  /** Whether this is the task's result. */
  isFinal: v.boolean(),
});
export type CheckpointSummary = v.InferOutput<typeof CheckpointSummary>;

/** What a node registers about itself with each heartbeat. */
export const NodeInfo = v.object({
  version: v.number(),
  name: Line,
  repository: Commit,
  /** Some of the commits in its clone. */
  has: v.array(Commit),
  concurrency: v.number(),
  /** By queue name, the reason why the node has left that batch. */
  out: v.record(v.string(), Line),
});
export type NodeInfo = v.InferOutput<typeof NodeInfo>;

export function check<Schema extends v.GenericSchema>(
  schema: Schema,
  what: string,
  data: unknown,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, data, { abortEarly: true });
  if (result.success) return result.output;
  throw invalid(`The queue holds ${what} that cannot be used: ${describeIssues(result.issues, schema)}`);
}

export function parse<Schema extends v.GenericSchema>(
  schema: Schema,
  what: string,
  text: string | Buffer | null,
): v.InferOutput<Schema> {
  const data = check(v.pipe(v.string(), v.parseJson()), what, text?.toString());
  return check(schema, what, data);
}
