import { dirname, join, resolve } from "node:path";
import JSON5 from "json5";
import * as v from "valibot";
import { Retention } from "../domain/options.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { describeIssues } from "../shared/input/issues.ts";
import { respell } from "../shared/input/keys.ts";
import { isPlainObject } from "../shared/input/schemas.ts";
import { nearest } from "../shared/input/suggest.ts";
import { readUserFile } from "../shared/input/user-file.ts";
import { clip } from "../shared/text/wording.ts";
import { clampToUserLimits, overlay } from "./limits.ts";
import type { SelectorLayer } from "./selectors.ts";
import {
  type ConfigLocation,
  configDirectories,
  DEFAULTS,
  OWN_FILE,
  OwnSettings,
  type Settings,
  SHARED_FOLDER,
  SharedSettings,
} from "./settings.ts";

/** The only settings that are read from an untrusted project's file. */
const UntrustedSettings = v.object(v.pick(OwnSettings, ["budget", "maxDepth", "memoryLimitMb", "sandbox"]).entries);

interface SettingsFile {
  path: string;
  isShared: boolean;
  isProject: boolean;
}

/** Called at every launch. Selectors accumulate across files, and an unapproved project can only tighten limits. */
export function loadSettings(place: ConfigLocation): Settings {
  const files = settingsFiles(place);
  const users = files.filter(({ isProject }) => !isProject).reduce(applyFile, defaultSettings());
  if (!place.trusted) {
    const tightened = clampToUserLimits(overlay(users, untrustedLimits(place)), users);
    // `untrustedWarnings` tells the user that the rest of the project's file is skipped.
    return { ...tightened, warnings: users.warnings };
  }
  const settings = files.filter(({ isProject }) => isProject).reduce(applyFile, users);
  return place.approved ? settings : clampToUserLimits(settings, users);
}

/** The settings files in the order in which they are applied. An untrusted project's files are left out. */
export function settingsFiles(place: ConfigLocation): SettingsFile[] {
  return configDirectories(place).flatMap((home, level) => [
    { path: join(home, SHARED_FOLDER, "settings.json"), isShared: true, isProject: level > 0 },
    { path: join(home, OWN_FILE), isShared: false, isProject: level > 0 },
  ]);
}

/** The `concurrency` setting, or undefined if the settings are invalid. A launch reports that error. */
export function concurrencyAt(place: ConfigLocation): number | undefined {
  try {
    return loadSettings(place).concurrency;
  } catch {
    return undefined;
  }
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
  return applyFile(defaultSettings(), file).warnings;
}

function defaultSettings(): Settings {
  return { ...DEFAULTS, layers: [], warnings: [] };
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
