import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { packageFile } from "../package-files.ts";
import { SubagentError } from "../shared/errors.ts";
import { plain } from "../shared/text/plain.ts";
import { clip } from "../shared/text/wording.ts";

const PACKAGE = "@earendil-works/pi-coding-agent";
export const OLDEST_PI = "1.10.0";
/** The variable that selects a Pi, by its folder or a file in it. It is set for the commands that Pi starts. */
export const PI_MANIFEST = "PI_SUBAGENTS_PI";
const INSTALL = `Install Pi with its installer, or with "npm install -g ${PACKAGE}"`;

/** The bundle imports four times faster, but it is outside Pi's `exports`, so the public entry stays as a fallback. */
const ENTRIES = ["dist/bundle/index.js", "dist/index.js"];
/** Node and Bun run this before their script. With no space or quote in it, it needs no escaping. */
const PRINT_SCRIPT = "data:text/javascript,console.log(process.argv[1])";
const LAUNCHER_DEADLINE_MS = 20_000;

/** Finds Pi's package. Tries the running Pi, the environment variable, a package installed beside ours, then PATH. */
export async function findPi(): Promise<string> {
  const chosen = runningPi() ?? enclosingPackage(process.env[PI_MANIFEST]);
  if (chosen) return chosen;
  const beside = enclosingPackage(resolveBeside());
  if (!beside) return piOnPath();
  if (!beside.startsWith(packageFile("node_modules/"))) return beside;
  // This copy is our development dependency, so prefer the user's Pi on PATH unless that is missing or too old.
  return piOnPath().then(
    (own) => (isTooOld(versionIn(own) ?? "") ? beside : own),
    () => beside,
  );
}

/** The package of Pi's CLI, if that is what this process is. */
export function runningPi(): string | undefined {
  return enclosingPackage(process.argv[1]);
}

/** The URLs from which that Pi can be imported, best first. A standalone binary has none. */
export function modulesIn(directory: string): string[] {
  const files = ENTRIES.map((entry) => join(directory, entry)).filter((file) => existsSync(file));
  return files.map((file) => pathToFileURL(file).href);
}

export function notImportable(place: string): SubagentError {
  const reason = `The Pi at ${place} has no modules that a worker can import, as with a standalone binary.`;
  return new SubagentError("CONFIG_ERROR", `${reason} ${INSTALL}.`);
}

/** Reads the version of the Pi now in this directory. Undefined if the directory does not hold Pi. */
export function versionIn(directory: string): string | undefined {
  try {
    const { name, version } = JSON.parse(readFileSync(join(directory, "package.json"), "utf8"));
    return name === PACKAGE ? version : undefined;
  } catch {
    return undefined;
  }
}

export function isTooOld(version: string): boolean {
  return version.localeCompare(OLDEST_PI, "en", { numeric: true }) < 0;
}

function enclosingPackage(path: string | undefined): string | undefined {
  if (!path || !existsSync(path)) return undefined;
  for (let directory = realpathSync(path); directory !== dirname(directory); directory = dirname(directory)) {
    if (versionIn(directory)) return directory;
  }
  return undefined;
}

function resolveBeside(): string | undefined {
  try {
    return fileURLToPath(import.meta.resolve(PACKAGE));
  } catch {
    return undefined;
  }
}

async function piOnPath(): Promise<string> {
  const { default: which } = await import("which");
  const commands = (await which("pi", { all: true, nothrow: true })) ?? [];
  let problem: unknown;
  for (const command of new Set(commands)) {
    // On Windows `which` tries the working directory first, and that may be anybody's repository.
    if (process.platform === "win32" && dirname(command) === process.cwd()) continue;
    try {
      const directory = enclosingPackage(command) ?? (await packageOfLauncher(command));
      if (modulesIn(directory).length === 0) throw notImportable(command);
      return directory;
    } catch (error) {
      problem ??= error;
    }
  }
  throw problem ?? new SubagentError("CONFIG_ERROR", `Pi was not found: there is no "pi" on PATH. ${INSTALL}.`);
}

/**
 * Finds the package that a launcher starts. Launchers vary by installer and some are compiled, so instead of
 * parsing one, we run it with a preload that makes the runtime print its script's path.
 */
async function packageOfLauncher(launcher: string): Promise<string> {
  const { execa } = await import("execa");
  const subprocess = execa(launcher, ["--version"], {
    env: { NODE_OPTIONS: `--import=${PRINT_SCRIPT}`, BUN_OPTIONS: `--preload=${PRINT_SCRIPT}` },
    stdin: "ignore",
    timeout: LAUNCHER_DEADLINE_MS,
    reject: false,
  });
  for await (const line of subprocess.iterable()) {
    const directory = isAbsolute(line) && enclosingPackage(line);
    if (!directory) continue;
    subprocess.kill();
    return directory;
  }
  const { failed, stderr, shortMessage } = await subprocess;
  const reason = failed
    ? `${launcher} does not start (${clip(plain(stderr || shortMessage || ""), 300)})`
    : `${launcher} leads to no modules that a worker can import, as with a standalone binary`;
  throw new SubagentError(
    "CONFIG_ERROR",
    `Pi was not found: ${reason}. ${INSTALL}, or set ${PI_MANIFEST} to the folder of its package.`,
  );
}
