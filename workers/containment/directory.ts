import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { isAbsolute, resolve } from "node:path";
import { isMainThread } from "node:worker_threads";
import { currentScope } from "./scope.ts";

/** The functions of `fs` that take paths, by which arguments those are. */
const PATH_ARGUMENTS: [positions: number[], names: string][] = [
  [[0], "access appendFile chmod chown createReadStream createWriteStream exists lchown lstat lutimes mkdir mkdtemp"],
  [[0], "open opendir readdir readFile readlink realpath rm rmdir stat statfs truncate unlink utimes watch writeFile"],
  [[0, 1], "copyFile cp link rename"],
  [[1], "symlink"],
];

type Call = (...args: unknown[]) => unknown;

const realDirectory = process.cwd.bind(process);

/** Makes `process.cwd()` and `fs` use the current attempt's directory. Threads and shared workers cannot `chdir`. */
export function followRunDirectory(): void {
  const cwd = (): string => ownDirectory() ?? realDirectory();
  // Ignore assignments, because graceful-fs would install a `cwd` that caches its first result.
  Object.defineProperty(process, "cwd", { get: () => cwd, set: () => {} });
  const modules = [fs, fs.promises] as unknown as Record<string, Call | undefined>[];
  for (const [positions, names] of PATH_ARGUMENTS) {
    for (const name of names.split(" ").flatMap((name) => [name, `${name}Sync`])) {
      for (const module of modules) if (module[name]) module[name] = withOwnDirectory(module[name], positions);
    }
  }
  syncBuiltinESMExports();
}

/** The attempt's directory. Undefined in a process with a single attempt, which has really changed directory. */
function ownDirectory(): string | undefined {
  const job = currentScope()?.job;
  return job && (job.isShared || !isMainThread) ? job.cwd : undefined;
}

function withOwnDirectory(original: Call, positions: number[]): Call {
  const redirected: Call = (...args) => {
    for (const at of positions) {
      const path = args[at];
      if (typeof path === "string" && path && !isAbsolute(path) && process.cwd() !== realDirectory())
        args[at] = resolve(path);
    }
    return original(...args);
  };
  // The descriptors carry `realpath.native`, and what `util.promisify` needs to know.
  return Object.defineProperties(redirected, Object.getOwnPropertyDescriptors(original));
}
