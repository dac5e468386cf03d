// The patch of `child_process`. Whichever code starts a process, the process gets its attempt's directory and marker,
// and its inherited output goes to the run's log, not Pi's terminal. Last, the command is wrapped in the sandbox, if any.
//
// Every asynchronous function ends in `ChildProcess.spawn`. The three synchronous ones do not, so each is replaced.

import childProcess, { type ChildProcess, type SpawnSyncOptions } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { syncBuiltinESMExports } from "node:module";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { ignore } from "../../lib/shared/errors.ts";
import { RUN_MARKER } from "../../lib/shared/process-id.ts";
import { confine } from "../../lib/system/sandbox/command.ts";
import type { Confinement } from "../../protocol/sandbox.ts";
import { trackChild } from "./children.ts";
import { writeLog } from "./output.ts";
import { currentSandbox } from "./sandbox.ts";
import { type AttemptScope, currentScope } from "./scope.ts";

const SYNC_NAMES = ["spawnSync", "execSync", "execFileSync"] as const;
type SyncName = (typeof SYNC_NAMES)[number];

/** What Node passes to `ChildProcess.spawn`. */
interface SpawnOptions {
  file: string;
  /** The first is the name that the program sees as its own. */
  args: string[];
  cwd?: string;
  envPairs?: string[];
  stdio?: unknown;
}
type Spawnable = ChildProcess & { spawn(options: SpawnOptions): unknown };

interface SyncCall {
  command: string;
  args: string[] | undefined;
  options: SpawnSyncOptions;
}
type SyncFunction = (command: string, ...rest: unknown[]) => unknown;
type Output = Buffer | string | null;

const { spawnSync, execSync, execFileSync } = childProcess;
const originals = { spawnSync, execSync, execFileSync } as Record<SyncName, SyncFunction>;

export function interceptSpawns(): void {
  // The channel fires before the spawn. The `spawn` event would be too late for a worker that dies in the same tick.
  subscribe("child_process", (message) => interceptAsync((message as { process: Spawnable }).process));
  for (const name of SYNC_NAMES) Object.assign(childProcess, { [name]: interceptSync(name) });
  syncBuiltinESMExports();
}

function interceptAsync(child: Spawnable): void {
  const scope = currentScope();
  const sandbox = currentSandbox();
  const original = child.spawn.bind(child);
  const start = (options: SpawnOptions): unknown => original(sandbox ? inSandbox(options, sandbox) : options);

  child.spawn = (options) => {
    if (!scope) return start(options);
    const others = options.envPairs?.filter((pair) => !pair.startsWith(`${RUN_MARKER}=`)) ?? [];
    const envPairs = [...others, `${RUN_MARKER}=${scope.job.runId}`];
    const { stdio, diverted } = divert(options.stdio);
    const result = start({ ...options, cwd: resolve(options.cwd ?? ""), stdio, envPairs });
    for (const fd of diverted) logStream(child, fd, scope);
    if (child.pid) trackChild(child, child.pid, scope);
    return result;
  };
}

function inSandbox(options: SpawnOptions, sandbox: Confinement): SpawnOptions {
  const given = Object.fromEntries((options.envPairs ?? []).map((pair) => pair.split(/=(.*)/s, 2)));
  const command = { file: options.file, args: options.args.slice(1), cwd: resolve(options.cwd ?? ""), env: given };
  const { file, args, env } = confine(command, sandbox);
  return { ...options, file, args: [file, ...args], envPairs: Object.entries(env).map((pair) => pair.join("=")) };
}

function logStream(child: ChildProcess, fd: number, scope: AttemptScope): void {
  const stream = child.stdio?.[fd];
  stream?.on("data", (chunk: Buffer) => writeLog(chunk, scope));
  // The caller does not know of this pipe, and a broken one loses only log output.
  stream?.on("error", ignore);
}

function interceptSync(name: SyncName): SyncFunction {
  return (command, ...rest) => {
    const scope = currentScope();
    const args = rest.find((arg): arg is string[] => Array.isArray(arg));
    const options: SpawnSyncOptions = rest.find((arg) => arg && !Array.isArray(arg)) ?? {};
    if (!scope) return startSync(name, { command, args, options });

    scope.ranCommands = true;
    const { stdio, diverted } = divert(options.stdio);
    const env = { ...(options.env ?? process.env), [RUN_MARKER]: scope.job.runId };
    const cwd = directoryOf(options);
    // Output that is collected has a size limit, which inherited output must not run into.
    const limit = diverted.length > 0 ? { maxBuffer: Number.POSITIVE_INFINITY } : {};
    const result = startSync(name, { command, args, options: { ...options, ...limit, cwd, stdio, env } });
    // `spawnSync` returns the output of each descriptor, and the other two only that of stdout.
    const output = name === "spawnSync" ? (result as { output: Output[] | null }).output : [null, result as Output];
    for (const fd of diverted) writeLog(output?.[fd] ?? "", scope);
    return result;
  };
}

function startSync(name: SyncName, call: SyncCall): unknown {
  const sandbox = currentSandbox();
  if (!sandbox) return callOriginal(name, call);
  if (name !== "execSync") return callOriginal(name, inSandboxSync(call, sandbox));
  // `execSync` would start its shell outside the sandbox.
  const options = { ...call.options, shell: call.options.shell || true };
  return callOriginal("execFileSync", inSandboxSync({ ...call, options }, sandbox));
}

function callOriginal(name: SyncName, { command, args, options }: SyncCall): unknown {
  return args ? originals[name](command, args, options) : originals[name](command, options);
}

function inSandboxSync(
  { command, args = [], options: { shell, ...options } }: SyncCall,
  sandbox: Confinement,
): SyncCall {
  const program = shell
    ? { file: shell === true ? "/bin/sh" : shell, args: ["-c", [command, ...args].join(" ")] }
    : { file: command, args };
  const wrapped = confine({ ...program, cwd: directoryOf(options), env: options.env ?? process.env }, sandbox);
  return { command: wrapped.file, args: wrapped.args, options: { ...options, env: wrapped.env } };
}

function directoryOf({ cwd }: SpawnSyncOptions): string {
  return cwd instanceof URL ? fileURLToPath(cwd) : resolve(cwd ?? "");
}

/** Replaces each inherited descriptor: input with nothing, output with a pipe whose number is in `diverted`. */
function divert(requested: unknown): { stdio: SpawnSyncOptions["stdio"]; diverted: number[] } {
  const stdio = (requested === "inherit" ? ["inherit", "inherit", "inherit"] : requested) as SpawnSyncOptions["stdio"];
  if (!Array.isArray(stdio)) return { stdio, diverted: [] };
  const inherited: unknown[] = ["inherit", 0, 1, 2, process.stdout, process.stderr];
  const replacementFor = (fd: number): "ignore" | "pipe" => (fd === 0 ? "ignore" : "pipe");
  return {
    stdio: stdio.map((entry, fd) => (inherited.includes(entry) ? replacementFor(fd) : entry)),
    diverted: [1, 2].filter((fd) => inherited.includes(stdio[fd])),
  };
}
