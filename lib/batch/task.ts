import { createHash } from "node:crypto";
import * as v from "valibot";
import { CommandOptions, type Sandbox, type TaskCheck } from "../domain/options.ts";
import { Accounting } from "../domain/record.ts";
import { parseArguments, RunRequest } from "../domain/request.ts";
import type { RunDetail } from "../domain/views.ts";
import { endings } from "../shared/endings.ts";
import { nonBlank, wholeNumber } from "../shared/input/schemas.ts";
import { oneLine } from "../shared/text/plain.ts";
import { clip } from "../shared/text/wording.ts";
import { withoutBookkeeping } from "./input/rows.ts";
import type { Fields } from "./input/template.ts";

const NAME_LIMIT = 80;

const Key = v.union(
  [v.pipe(v.string(), v.trim(), v.maxLength(1024)), v.pipe(v.number(), v.safeInteger())],
  "must be text or a whole number",
);

export const TaskFields = v.strictObject({ key: v.optional(Key), ...RunRequest.entries });

export const BatchSettings = v.strictObject({
  /** Makes the batch resumable: one with the same name, in the same directory, takes up where it left off. */
  name: v.optional(v.string()),
  /** From 1 to 1,024. Default: 8. */
  concurrency: v.optional(wholeNumber(1, 1024)),
  /** Default: 1 up to a concurrency of 16, and beyond that as many as keep the batch to 16 workers. */
  runsPerWorker: v.optional(wholeNumber(1, 1024)),
  /** Caps the whole batch, over all of its resumptions. */
  maxCostUsd: v.optional(v.pipe(v.number(), v.gtValue(0, "must be more than 0"))),
  /** The same in tokens, cached ones included, for a model with no price. */
  maxTokens: v.optional(wholeNumber(1)),
  /** Runs only this many tasks, drawn at random, and with `retryFailed` from those that are due. */
  sample: v.optional(wholeNumber(1)),
  /** Makes this many attempts at each task. The result is the one with the smallest change that passes `verify`. */
  bestOf: v.optional(wholeNumber(1, 16)),
  /** The models that those attempts take in turn. */
  models: v.optional(v.pipe(v.array(v.pipe(v.string(), nonBlank)), v.nonEmpty("must name a model"))),
  /** Runs the failed and the discarded tasks again. The others are kept, even under a new template or options. */
  retryFailed: v.optional(v.boolean()),
  /** Runs just the tasks with these keys, again if they have finished. The others keep their results. */
  only: v.optional(v.pipe(v.array(Key), v.nonEmpty("must name a task"))),
  /** Runs every task again. */
  fresh: v.optional(v.boolean()),
  /** Runs every task even if the first ones fail the verify command just as an untouched worktree does. */
  keepGoing: v.optional(v.boolean()),
  /** Starts each task as the source yields it, where the default is to check them all first. */
  streaming: v.optional(v.boolean()),
  /** The URL of a Valkey or Redis server, whose worker nodes run the tasks. False runs them here, even if they were on one. */
  queue: v.optional(v.union([v.string(), v.literal(false)])),
  ...CommandOptions.entries,
});
export type BatchSettings = v.InferOutput<typeof BatchSettings>;

/** Only the keys that are set, so that the others still come from the role and the settings. */
export function verificationOf(given: CommandOptions): CommandOptions {
  const isSet = ([key, value]: [string, unknown]): boolean => key in CommandOptions.entries && value !== undefined;
  return parseArguments(
    v.strictObject(CommandOptions.entries),
    Object.fromEntries(Object.entries(given).filter(isSet)),
  );
}

/** A task as its source has it, not yet checked. `read` may throw; `place` names the task in a message. */
export interface Entry {
  place: string;
  read(): unknown;
  /** For a task that names no key. Default: its position. */
  key?: Task["key"];
  /** The row that it came from, and the order of that row's columns. Default: what `read` gives. */
  input?: Record<string, unknown>;
  columns?: string[];
  /** What the batch's `verify` and `scope` can name. Without it, they are not templates. */
  fields?: Fields;
  /** Whether a template makes its prompt from `input`. */
  isTemplated?: boolean;
  /** What sets it apart from the other tasks. Default: its prompt. */
  name?(): string;
}

export interface Task {
  key: v.InferOutput<typeof Key>;
  /** Recognises the task in a later invocation: by its own key, or else by its prompt, since positions shift. */
  identity: string;
  /** A digest of its row, if a template made its prompt. */
  row?: string;
  request: RunRequest;
  /** The label of its run, unless its request has one. */
  name: string;
  /** The command that it must pass, whether the batch, its role or the settings name it. */
  verify?: string;
  /** Every scope that its changes must be in. */
  scopes?: string[][];
  check?: TaskCheck;
  /** Present if its commands run in a sandbox. */
  sandbox?: Sandbox;
  /** The run that an earlier invocation left unfinished, and its result as it stands. */
  unfinished?: TaskResult;
}

/** How a task ended. `id` is null for one that the cost cap kept from starting. */
export type TaskResult = { key: v.InferOutput<typeof Key> } & Pick<
  RunDetail,
  "state" | "value" | "error" | "changes" | "flags" | "ignoredFiles" | "warnings"
> & { id: string | null; accounting: Accounting };

/** Where a task came from. Only the output needs this, so backends do not get it. */
export interface Provenance {
  /** Its place among the batch's tasks, from 1. */
  position: number;
  /** Its row, or without a template the task as it was given. */
  input: Record<string, unknown>;
  /** For one of several attempts, whose own key has its number too. */
  key?: Task["key"];
}

/** A task that is valid and has been planned. */
export type CheckedTask = Task & { from: Provenance };

/** One line of a batch's output. */
export type BatchResult = TaskResult &
  Provenance & {
    /** With `bestOf`, all the attempts. `accounting` is then their sum. */
    attempts?: (Pick<TaskResult, "id" | "state"> & { model?: string; cost: number })[];
  };

/** A task's own fields win over the defaults, unless they are blank. */
export function parseTask(
  fields: unknown,
  defaultKey: Task["key"],
  defaults: Partial<RunRequest> = {},
  rowName?: Entry["name"],
): Task {
  const own = parseArguments(TaskFields, fields);
  const { key, ...request } = own;
  // A key that an earlier stage took from a position, such as 29 or 3#1, says nothing about the task.
  const isNamed = key !== undefined || /\p{L}/u.test(String(defaultKey));
  const name = isNamed ? String(key ?? defaultKey) : (rowName?.() ?? request.prompt);
  return {
    name: clip(oneLine(name.slice(0, 4 * NAME_LIMIT)), NAME_LIMIT),
    key: key ?? defaultKey,
    identity: digest(key === undefined ? [request.prompt] : String(key)),
    request: { ...defaults, ...request, mode: "background" },
  };
}

export function resultOf(key: Task["key"], run: RunDetail): TaskResult {
  const { id, state, value, error, progress, changes, flags, ignoredFiles, warnings } = run;
  return {
    key,
    id,
    state,
    ...(state === "completed" && { value }),
    ...(error && { error }),
    accounting: progress.accounting,
    ...(changes && { changes }),
    ...(flags && { flags }),
    ...(ignoredFiles && { ignoredFiles }),
    ...(warnings && { warnings }),
  };
}

export function cutOff({ key, unfinished }: Task, cap: "cost" | "token"): TaskResult {
  return {
    id: null,
    accounting: v.parse(Accounting, {}),
    ...unfinished,
    key,
    state: "failed",
    error: endings.capReached(cap).error,
  };
}

/** If the row is an earlier stage's result, its run's ID and cost are no part of the task. */
export function rowDigest(input: Provenance["input"]): string {
  return digest(withoutBookkeeping(input));
}

export function digest(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}
