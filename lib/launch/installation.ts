import { existsSync, readFileSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { SubagentError } from "../../protocol/errors.ts";
import type { Ai } from "../../protocol/pi.ts";
import { importSdk, type Sdk } from "../../protocol/pi.ts";
import { packageFile } from "../package-files.ts";

const PACKAGE = "@earendil-works/pi-coding-agent";
/** In the environment of commands that a Pi starts: its `package.json`. */
export const PI_MANIFEST = "PI_SUBAGENTS_PI";
const OLDEST_PI = "1.10.0";

/** The Pi that we run on, and its directories. */
export interface Installation {
  sdk: Sdk;
  /** The copy that this Pi's providers use. */
  ai(): Promise<Ai>;
  /** The URLs from which a worker can import this same Pi, best first. */
  workerModules: string[];
  agentDir: string;
  storageDir: string;
}

export function installationOf(
  sdk: Sdk,
  directories: { agentDir?: string; storageDir?: string },
  given?: Ai,
): Installation {
  if (sdk.VERSION.localeCompare(OLDEST_PI, "en", { numeric: true }) < 0) {
    throw new SubagentError(
      "CONFIG_ERROR",
      `Subagents need Pi ${OLDEST_PI} or newer, and this is Pi ${sdk.VERSION}. Run "pi update".`,
    );
  }
  const agentDir = resolve(directories.agentDir ?? sdk.getAgentDir());
  const storageDir = resolve(directories.storageDir ?? join(agentDir, "subagents"));
  let loaded = given && Promise.resolve(given);
  const ai = (): Promise<Ai> => (loaded ??= loadAi(sdk, agentDir));
  return { sdk, ai, workerModules: modulesIn(sdk.getPackageDir()), agentDir, storageDir };
}

/** For a program that Pi did not load: the Pi that is running, else one installed beside us, else the one on PATH. */
export async function findSdk(): Promise<Sdk> {
  const directory =
    runningPi() ??
    packageAround(process.env[PI_MANIFEST]) ??
    packageAround(resolveBeside()) ??
    packageAround(await piOnPath());
  if (!directory)
    throw new SubagentError("CONFIG_ERROR", `Pi was not found. Install it with "npm install -g ${PACKAGE}".`);
  return importSdk(modulesIn(directory));
}

/** The terminal library of that same Pi. */
export async function findTui(): Promise<typeof import("@earendil-works/pi-tui")> {
  const fromPi = createRequire(join((await findSdk()).getPackageDir(), "package.json"));
  return import(pathToFileURL(fromPi.resolve("@earendil-works/pi-tui")).href);
}

/** The package of Pi's CLI, if that is what this process is. */
export function runningPi(): string | undefined {
  return packageAround(process.argv[1]);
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
    additionalExtensionPaths: [packageFile("lib/launch/hand-over.ts")],
  });
  await loader.reload();
  if (!ai)
    throw new SubagentError("CONFIG_ERROR", `pi-ai could not be loaded: ${loader.getExtensions().errors[0]?.error}`);
  return ai;
}

/** The bundle imports four times faster, but it is outside Pi's `exports`, so the public entry stays as a fallback. */
function modulesIn(directory: string): string[] {
  const files = ["dist/bundle/index.js", "dist/index.js"]
    .map((file) => join(directory, file))
    .filter((file) => existsSync(file));
  if (files.length > 0) return files.map((file) => pathToFileURL(file).href);
  const reason = `The Pi in ${directory} has no modules that a worker can import, as with a standalone binary.`;
  throw new SubagentError("CONFIG_ERROR", `${reason} Install Pi with "npm install -g ${PACKAGE}".`);
}

function packageAround(file: string | undefined): string | undefined {
  if (!file || !existsSync(file)) return undefined;
  for (let directory = dirname(realpathSync(file)); directory !== dirname(directory); directory = dirname(directory)) {
    if (isPi(directory)) return directory;
  }
  return undefined;
}

function isPi(directory: string): boolean {
  try {
    return JSON.parse(readFileSync(join(directory, "package.json"), "utf8")).name === PACKAGE;
  } catch {
    return false;
  }
}

function resolveBeside(): string | undefined {
  try {
    return fileURLToPath(import.meta.resolve(PACKAGE));
  } catch {
    return undefined;
  }
}

async function piOnPath(): Promise<string | undefined> {
  const { default: which } = await import("which");
  const command = await which("pi", { nothrow: true });
  if (!command) return undefined;
  // On Windows, the command is a script beside node_modules rather than a link into it.
  return process.platform === "win32" ? join(dirname(command), "node_modules", PACKAGE, "package.json") : command;
}
