// Starts processes in a run's sandbox, whichever code starts them.
import { AsyncLocalStorage } from "node:async_hooks";
import childProcess, { type ChildProcess, type SpawnSyncOptions } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { resolve } from "node:path";
import { confine } from "../../lib/system/sandbox/command.ts";
import type { Confinement } from "../../protocol/sandbox.ts";

interface SpawnOptions {
  file: string;
  /** The first is the name that the program sees as its own. */
  args: string[];
  cwd?: string;
  envPairs?: string[];
  stdio?: unknown;
}
type SyncName = "spawnSync" | "execSync" | "execFileSync";
export type SyncCall = (...args: unknown[]) => unknown;
export type Spawnable = ChildProcess & { spawn(options: SpawnOptions): unknown };

const sandboxes = new AsyncLocalStorage<Confinement>();

/** Every process that `work` starts, however indirectly, runs in this sandbox. */
export function confined<T>(confinement: Confinement | undefined, work: () => T): T {
  return confinement ? sandboxes.run(confinement, work) : work();
}

/** Call it before `watchSpawns`, so that a command is confined last, once it has its directory and its marker. */
export function confineSpawns(): void {
  subscribe("child_process", (message) => {
    const sandbox = sandboxes.getStore();
    if (sandbox) confineSpawn((message as { process: Spawnable }).process, sandbox);
  });
  const { spawnSync, execSync, execFileSync } = childProcess as unknown as Record<SyncName, SyncCall>;
  const inShell: SyncCall = (command, options) =>
    confineSync(execFileSync)(command, { shell: true, ...(options as object) });
  Object.assign(childProcess, {
    spawnSync: confineSync(spawnSync),
    execFileSync: confineSync(execFileSync),
    execSync: (...args: unknown[]) => (sandboxes.getStore() ? inShell : execSync)(...args),
  });
}

function confineSpawn(child: Spawnable, sandbox: Confinement): void {
  const spawn = child.spawn.bind(child);
  child.spawn = (options) => {
    const given = Object.fromEntries((options.envPairs ?? []).map((pair) => pair.split(/=(.*)/s, 2)));
    const command = { file: options.file, args: options.args.slice(1), cwd: resolve(options.cwd ?? ""), env: given };
    const { file, args, env } = confine(command, sandbox);
    return spawn({
      ...options,
      file,
      args: [file, ...args],
      envPairs: Object.entries(env).map((pair) => pair.join("=")),
    });
  };
}

function confineSync(original: SyncCall): SyncCall {
  return (command, ...rest) => {
    const sandbox = sandboxes.getStore();
    if (!sandbox) return original(command, ...rest);
    const { shell, ...options } = (rest.find((arg) => arg && !Array.isArray(arg)) ?? {}) as SpawnSyncOptions;
    const words = [command, ...(rest.find(Array.isArray) ?? [])];
    const [program, ...given] = shell ? [shell === true ? "/bin/sh" : shell, "-c", words.join(" ")] : words;
    const cwd = resolve(String(options.cwd ?? ""));
    const { file, args, env } = confine({ file: program, args: given, cwd, env: options.env ?? process.env }, sandbox);
    return original(file, args, { ...options, env });
  };
}
