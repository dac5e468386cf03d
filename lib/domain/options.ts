// Schemas for the settings that are used outside `config/`.

import * as v from "valibot";
import { splitGlobs } from "../shared/input/globs.ts";
import { nonBlank, Patterns, wholeNumber } from "../shared/input/schemas.ts";

export const WorkerKind = v.picklist(["thread", "process"]);
export type WorkerKind = v.InferOutput<typeof WorkerKind>;

export const Budget = v.strictObject({
  maxTurns: v.optional(wholeNumber(1)),
  maxTokens: v.optional(wholeNumber(1)),
  maxCostUsd: v.optional(v.pipe(v.number(), v.gtValue(0, "must be more than 0"))),
});
export type Budget = v.InferOutput<typeof Budget>;

export const Retention = v.object({
  olderThanDays: v.optional(wholeNumber(1)),
  maxTerminalRuns: v.optional(wholeNumber(1)),
});
export type Retention = v.InferOutput<typeof Retention>;

export const WorktreeSetup = v.strictObject({
  copyIgnored: v.optional(v.boolean()),
  copy: v.optional(Patterns),
  install: v.optional(v.pipe(v.string(), nonBlank)),
  command: v.optional(v.pipe(v.string(), nonBlank)),
});
export type WorktreeSetup = v.InferOutput<typeof WorktreeSetup>;

const SandboxPaths = v.array(
  v.pipe(v.string(), nonBlank, v.regex(/^[^*$]*$/, "must be a plain path: a glob or a variable is not expanded")),
);

/** The sandbox's options once all layers are merged. */
export const Sandbox = v.strictObject({
  /** False keeps the other options ready for a flag or a role that turns the sandbox on. */
  enabled: v.boolean(),
  allowWrite: SandboxPaths,
  allowRead: v.optional(SandboxPaths),
  allowEnv: v.optional(v.array(v.pipe(v.string(), v.regex(/^[^\s*$=]+$/, "must be the name of one variable")))),
  denyRead: SandboxPaths,
  network: v.boolean(),
});
export type Sandbox = v.InferOutput<typeof Sandbox>;

export const SandboxSetting = v.union([v.boolean(), v.partial(Sandbox)]);
export type SandboxSetting = v.InferOutput<typeof SandboxSetting>;

export const Scope = v.pipe(
  v.unknown(),
  v.transform((given) => (typeof given === "string" ? splitGlobs(given) : given)),
  v.array(v.pipe(v.string(), v.trim(), v.regex(/^(?!!?$)/, 'must be a glob, such as "src/**" or "!test/**"'))),
  v.nonEmpty('must have a glob, such as "src/**" or "!test/**"'),
);

export const Verification = v.object({
  /** A shell command that must pass before a run completes. Only as a batch's own option is it a template. */
  verify: v.optional(v.pipe(v.string(), nonBlank)),
  /** How often a failure goes back to the model. Default: 2. */
  verifyRounds: v.optional(wholeNumber(0, 100)),
  /** The limit for each run of the command. Default: ten minutes. */
  verifyTimeoutMs: v.optional(wholeNumber(1)),
  /** Globs for the files that a run in a worktree may change. Those that start with `!` exclude. */
  scope: v.optional(Scope),
});
export type Verification = v.InferOutput<typeof Verification>;

/** Only these names, so that a task from a queue cannot set a variable such as PATH. */
export const VerifyVariables = v.record(v.pipe(v.string(), v.regex(/^PI_SUBAGENT_ROW_\w+$/)), v.string());
export type VerifyVariables = v.InferOutput<typeof VerifyVariables>;

/** What a flag or a library option can set over the role and the settings. */
export const CommandOptions = v.object({
  ...Verification.entries,
  /** A shell command that runs once in each pooled worktree, and again when a lockfile changes. */
  install: WorktreeSetup.entries.install,
  /** Caps for each run. One that is left out comes from the settings. */
  budget: v.optional(Budget),
  /** It can turn the sandbox on, and never off. */
  sandbox: v.optional(SandboxSetting),
});
export type CommandOptions = v.InferOutput<typeof CommandOptions>;

/** The options that a run's record keeps, which its retries, continuations and repairs take over. */
export const RunCommandOptions = v.object({
  ...CommandOptions.entries,
  /** The values from a task's row, by the name of the environment variable that `verify` reads each from. */
  verifyVariables: v.optional(VerifyVariables),
});
export type RunCommandOptions = v.InferOutput<typeof RunCommandOptions>;

/** What a task's row makes of its batch's templates. */
export const TaskCheck = v.pick(RunCommandOptions, ["verify", "verifyVariables", "scope"]);
export type TaskCheck = v.InferOutput<typeof TaskCheck>;
