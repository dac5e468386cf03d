import { dirname, join, resolve } from "node:path";
import JSON5 from "json5";
import * as v from "valibot";
import { Budget, Retention, SandboxSetting, Verification, WorkerKind, WorktreeSetup } from "../domain/options.ts";
import type { ParentFacts } from "../domain/parent.ts";
import { DEFAULT_CONCURRENCY } from "../domain/tools.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { describeIssues } from "../shared/input/issues.ts";
import { respell } from "../shared/input/keys.ts";
import { asList, isPlainObject, nonBlank, Patterns, wholeNumber } from "../shared/input/schemas.ts";
import { nearest } from "../shared/input/suggest.ts";
import { readUserFile } from "../shared/input/user-file.ts";
import { clip } from "../shared/text/wording.ts";
import { clampToUserLimits, overlay } from "./limits.ts";
import type { SelectorLayer } from "./selectors.ts";

/** The folder of the files that we share with pi-extensible-workflows. */
export const SHARED_FOLDER = "pi-extensible-workflows";
export const OWN_FILE = "pi-subagent-pool.json";

/** Rejects a key that is no longer supported. Ignoring it would enable what the user meant to disable. */
export const UnsupportedKey = v.optional(
  v.custom<never>(() => false, 'is no longer read; use selectors, such as "tools": ["!bash"]'),
);

const SharedSettings = v.object({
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

/** The only settings that are read from an untrusted project's file. */
const UntrustedSettings = v.object(v.pick(OwnSettings, ["budget", "maxDepth", "memoryLimitMb", "sandbox"]).entries);

const DEFAULTS = {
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

export interface SettingsFile {
  path: string;
  isShared: boolean;
  isProject: boolean;
}

/** The settings files in the order in which they are applied. An untrusted project's files are left out. */
export function settingsFiles(place: ConfigLocation): SettingsFile[] {
  return configDirectories(place).flatMap((home, level) => [
    { path: join(home, SHARED_FOLDER, "settings.json"), isShared: true, isProject: level > 0 },
    { path: join(home, OWN_FILE), isShared: false, isProject: level > 0 },
  ]);
}

/** Called at every launch. Selectors accumulate across files, and an unapproved project can only tighten limits. */
export function loadSettings(place: ConfigLocation): Settings {
  const { false: global = [], true: project = [] } = Object.groupBy(
    settingsFiles(place),
    (file) => `${file.isProject}`,
  );
  const users = global.reduce(applyFile, { ...DEFAULTS, layers: [], warnings: [] });
  if (!place.trusted)
    return { ...clampToUserLimits(overlay(users, untrustedLimits(place)), users), warnings: users.warnings };
  const settings = project.reduce(applyFile, users);
  return place.approved ? settings : clampToUserLimits(settings, users);
}

/** Reads an untrusted project's limits. An invalid file stops the launch only if it appears to set a limit. */
function untrustedLimits({ cwd }: ConfigLocation): Partial<Settings> {
  const path = join(cwd, ".pi", OWN_FILE);
  let text: string | undefined;
  try {
    text = readUserFile(path);
    return readSettings(path, UntrustedSettings, []);
  } catch (error) {
    if (/budget|max.?depth|memory.?limit|sandbox/i.test(text ?? "")) throw error;
    return {};
  }
}

/** Throws if the file is unusable, and otherwise returns its warnings. */
export function checkSettingsFile(file: SettingsFile): string[] {
  return applyFile({ ...DEFAULTS, layers: [], warnings: [] }, file).warnings;
}

function applyFile(settings: Settings, { path, isShared, isProject }: SettingsFile): Settings {
  if (!isShared) return overlay(settings, readSettings(path, OwnSettings, settings.warnings));
  const shared = readSettings(path, SharedSettings, settings.warnings);
  const { modelAliases, tools, skills, extensions, extensionSettings, disabledAgentResources, ...values } = shared;
  if (isProject && values.backgroundWidget !== undefined) {
    throw new SubagentError(
      "INVALID_SETTINGS",
      `${path}: backgroundWidget is a global setting; move it to the global file.`,
    );
  }
  const layer: SelectorLayer = { tools, skills, extensions, base: dirname(path), source: path, unknownTools: "ignore" };
  return {
    ...settings,
    ...values,
    ...(isProject && values.retention && { retention: { ...values.retention, cwd: resolve(path, "../../..") } }),
    aliases: modelAliases ? { targets: modelAliases, path } : settings.aliases,
    layers: [...settings.layers, layer],
  };
}

function readSettings<Schema extends typeof SharedSettings | typeof OwnSettings | typeof UntrustedSettings>(
  path: string,
  schema: Schema,
  warnings: string[],
): v.InferOutput<Schema> {
  let json: unknown;
  try {
    json = respell(schema, JSON5.parse(readUserFile(path) ?? "{}"));
  } catch (error) {
    throw new SubagentError(
      "CONFIG_ERROR",
      `${path}: ${messageOf(error).replace(/^JSON5: (.*) at (\d+):(\d+)$/, "$1 at line $2, column $3")}. Correct the file, or remove it.`,
      { cause: error },
    );
  }
  if (!isPlainObject(json))
    throw new SubagentError("INVALID_SETTINGS", `${path}: it must hold one JSON object, such as {}.`);
  const misplaced = schema === OwnSettings && Object.keys(json).find((key) => key in SharedSettings.entries);
  if (misplaced) {
    const home = join(dirname(path), SHARED_FOLDER, "settings.json");
    throw new SubagentError("INVALID_SETTINGS", `${path}: "${misplaced}" belongs in ${home}. Move it there.`);
  }
  const result = v.safeParse(schema, json, { abortPipeEarly: true });
  if (!result.success)
    throw new SubagentError("INVALID_SETTINGS", `${path}: ${describeIssues(result.issues, schema)}.`);
  warnings.push(...droppedKeys(json, result.output).map((key) => unknownKeyWarning(path, key)));
  return result.output;
}

function droppedKeys(given: Record<string, unknown>, kept: Record<string, unknown>): string[] {
  const inRetention = isPlainObject(given.retention) ? droppedKeys(given.retention, kept.retention as Retention) : [];
  return [...Object.keys(given).filter((key) => !(key in kept)), ...inRetention].slice(0, 16);
}

function unknownKeyWarning(path: string, key: string): string {
  const known = ["concurrency", "modelAliases", "tools", "skills", "extensions", "backgroundWidget", "retention"];
  const hint =
    key in OwnSettings.entries
      ? `It belongs in ${OWN_FILE}`
      : `Nearest keys: ${nearest(key, [...known, ...Object.keys(Retention.entries)])}`;
  return `${path}: "${clip(key)}" is not a setting here, and is ignored. ${hint}.`;
}

/** Where settings and roles are looked for. */
export interface ConfigLocation extends Pick<ParentFacts, "cwd" | "trusted" | "approved"> {
  agentDir: string;
}

/** The global directory, and then the project's if it is trusted. */
export function configDirectories({ agentDir, cwd, trusted }: ConfigLocation): string[] {
  return trusted ? [agentDir, join(cwd, ".pi")] : [agentDir];
}
