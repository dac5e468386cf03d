// The settings: their schemas, their defaults, and where their files are. `load-settings.ts` reads those.

import { join } from "node:path";
import * as v from "valibot";
import { Budget, Retention, SandboxSetting, Verification, WorkerKind, WorktreeSetup } from "../domain/options.ts";
import type { ParentFacts } from "../domain/parent.ts";
import { DEFAULT_CONCURRENCY } from "../domain/tools.ts";
import { asList, isPlainObject, nonBlank, Patterns, wholeNumber } from "../shared/input/schemas.ts";
import type { SelectorLayer } from "./selectors.ts";

/** The folder of the files that we share with pi-extensible-workflows. */
export const SHARED_FOLDER = "pi-extensible-workflows";
export const OWN_FILE = "pi-subagent-pool.json";

/** Rejects a key that is no longer supported. Ignoring it would enable what the user meant to disable. */
export const UnsupportedKey = v.optional(
  v.custom<never>(() => false, 'is no longer read; use selectors, such as "tools": ["!bash"]'),
);

export const SharedSettings = v.object({
  concurrency: v.optional(wholeNumber(1, 16)),
  /** Each alias is checked when it is used, so a broken one fails only its own runs. */
  modelAliases: v.optional(v.custom<Record<string, unknown>>(isPlainObject, "must be an object of names and models")),
  tools: v.optional(Patterns),
  skills: v.optional(Patterns),
  extensions: v.optional(Patterns),
  backgroundWidget: v.optional(v.boolean()),
  retention: v.optional(Retention),
  extensionSettings: v.optional(v.unknown()),
  disabledAgentResources: UnsupportedKey,
});

/** The settings that a role may also set. */
export const RunSettings = v.object({
  worker: v.optional(WorkerKind),
  memoryLimitMb: v.optional(wholeNumber(64, 16_384)),
  budget: v.optional(Budget),
  sandbox: v.optional(SandboxSetting),
  detach: v.optional(v.boolean()),
  retryFrom: v.optional(v.picklist(["start", "lastTurn"])),
  fallbackModels: v.optional(v.pipe(v.unknown(), v.transform(asList), v.array(v.pipe(v.string(), v.trim(), nonBlank)))),
  ...Verification.entries,
});

export const OwnSettings = v.strictObject({
  ...RunSettings.entries,
  runsPerWorker: v.optional(wholeNumber(1, 16)),
  maxDepth: v.optional(wholeNumber(1, 8)),
  followUpChars: v.optional(wholeNumber(0, 50_000)),
  stopGraceMs: v.optional(wholeNumber(0)),
  idleWorkerMs: v.optional(wholeNumber(0)),
  worktreeSetup: v.optional(WorktreeSetup),
  $schema: v.optional(v.string()),
});

export const DEFAULTS = {
  concurrency: DEFAULT_CONCURRENCY,
  detach: false,
  maxDepth: 1,
  followUpChars: 0,
  backgroundWidget: true,
  worker: "thread" as WorkerKind,
  runsPerWorker: 1,
  memoryLimitMb: 1024,
  stopGraceMs: 2000,
  idleWorkerMs: 60_000,
};

export interface Aliases {
  targets: Record<string, unknown>;
  path: string;
}

export type Settings = typeof DEFAULTS &
  Omit<Verification, "scope"> &
  Pick<v.InferOutput<typeof OwnSettings>, "budget" | "worktreeSetup" | "retryFrom" | "fallbackModels" | "sandbox"> & {
    /** If `cwd` is set, the policy comes from a project, and covers only the runs launched in that directory. */
    retention?: Retention & { cwd?: string };
    /** The `scope` of each settings file and of the role. */
    scopes?: string[][];
    aliases?: Aliases;
    layers: SelectorLayer[];
    warnings: string[];
  };

/** Where settings and roles are looked for. */
export interface ConfigLocation extends Pick<ParentFacts, "cwd" | "trusted" | "approved"> {
  agentDir: string;
}

/** The global directory, and then the project's if it is trusted. */
export function configDirectories({ agentDir, cwd, trusted }: ConfigLocation): string[] {
  return trusted ? [agentDir, join(cwd, ".pi")] : [agentDir];
}
