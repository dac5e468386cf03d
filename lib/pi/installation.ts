import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { packageFile } from "../package-files.ts";
import { SubagentError } from "../shared/errors.ts";
import { type Ai, importSdk, type Sdk } from "../shared/pi/sdk.ts";
import { storageDirectory } from "./agent-directory.ts";
import { findPi, isTooOld, modulesIn, notImportable, OLDEST_PI, runningPi, versionIn } from "./find-pi.ts";

export interface Installation {
  sdk: Sdk;
  /** Returns the copy of pi-ai that this Pi's providers use. */
  ai(): Promise<Ai>;
  /** The URLs from which a worker can import this same Pi, best first. */
  workerModules: string[];
  /** Returns a message with the remedy if Pi was updated or removed after this process loaded it. */
  outdated(): string | undefined;
  agentDir: string;
  storageDir: string;
}

/** The directory of the Pi that `findSdk` has chosen. */
let found: string | undefined;

export function installationOf(
  sdk: Sdk,
  directories: { agentDir?: string; storageDir?: string },
  given?: Ai,
): Installation {
  if (isTooOld(sdk.VERSION)) {
    throw new SubagentError(
      "CONFIG_ERROR",
      `Subagents need Pi ${OLDEST_PI} or newer, and this is Pi ${sdk.VERSION}. Run "pi update".`,
    );
  }
  const directory = sdk.getPackageDir();
  const outdated = (): string | undefined => describeUpdate(sdk.VERSION, directory);
  if (!existsSync(directory)) throw new SubagentError("CONFIG_ERROR", `${outdated()}`);
  const agentDir = resolve(directories.agentDir ?? sdk.getAgentDir());
  const storageDir = resolve(directories.storageDir ?? storageDirectory(agentDir));
  let loaded = given && Promise.resolve(given);
  const ai = (): Promise<Ai> => (loaded ??= loadAi(sdk, agentDir));
  return { sdk, ai, workerModules: importableIn(directory), outdated, agentDir, storageDir };
}

/** Imports Pi's SDK for a program that Pi did not load. Later calls use the same installation. */
export async function findSdk(): Promise<Sdk> {
  found ??= await findPi();
  return importSdk(importableIn(found));
}

/** Imports pi-tui from the installation that `findSdk` uses. */
export async function findTui(): Promise<typeof import("@earendil-works/pi-tui")> {
  const fromPi = createRequire(join((await findSdk()).getPackageDir(), "package.json"));
  return import(pathToFileURL(fromPi.resolve("@earendil-works/pi-tui")).href);
}

function importableIn(directory: string): string[] {
  const modules = modulesIn(directory);
  if (modules.length === 0) throw notImportable(directory);
  return modules;
}

function describeUpdate(running: string, directory: string): string | undefined {
  const change = changeIn(directory, running);
  return change && `${change} after this process started. Restart Pi, or run the command again. Stored runs are kept.`;
}

/** Describes how the installation changed. A read error, such as too many open files, does not count as a change. */
function changeIn(directory: string, running: string): string | undefined {
  if (!existsSync(join(directory, "package.json"))) return `Pi ${running} was replaced or removed`;
  const installed = versionIn(directory) ?? running;
  return installed === running ? undefined : `Pi was updated from ${running} to ${installed}`;
}

async function loadAi(sdk: Sdk, agentDir: string): Promise<Ai> {
  const eventBus = sdk.createEventBus();
  let ai: Ai | undefined;
  eventBus.on("pi-ai", (given) => {
    ai = given as Ai;
  });
  const loader = new sdk.DefaultResourceLoader({
    ...{ noExtensions: true, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true },
    cwd: agentDir,
    agentDir,
    eventBus,
    settingsManager: sdk.SettingsManager.inMemory(),
    additionalExtensionPaths: [packageFile("lib/pi/export-ai.ts")],
  });
  await loader.reload();
  if (!ai)
    throw new SubagentError("CONFIG_ERROR", `pi-ai could not be loaded: ${loader.getExtensions().errors[0]?.error}`);
  return ai;
}

let isPiCli: boolean | undefined;

/** Pi tells extensions nothing about its flags, so we parse its command line with its own parser. */
export function piArguments(sdk: Sdk): ReturnType<Sdk["parseArgs"]> {
  isPiCli ??= runningPi() !== undefined;
  return sdk.parseArgs(isPiCli ? process.argv.slice(2) : []);
}
