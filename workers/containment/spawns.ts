import childProcess, { type ChildProcess, type SpawnSyncOptions } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { syncBuiltinESMExports } from "node:module";
import { resolve } from "node:path";
import { within } from "../../lib/shared/async.ts";
import { ignore } from "../../lib/shared/errors.ts";
import { identify, RUN_MARKER } from "../../lib/shared/process-id.ts";
import { writeLog } from "./output.ts";
import type { Spawnable, SyncCall } from "./sandbox.ts";
import { type AttemptScope, currentScope } from "./scope.ts";

const EXIT_WAIT_MS = 200;
/** The program that tree-kill starts. Where it is missing, tree-kill throws an error that cannot be caught. */
const TREE_HELPER = process.platform === "win32" ? "taskkill" : process.platform === "darwin" ? "pgrep" : "ps";

/** Each living child, with the promise of its exit. */
const living = new Map<ChildProcess, Promise<void>>();

/** Marks and reports every process that a child starts, and keeps those processes off Pi's terminal. */
export function watchSpawns(): void {
  // The channel fires before the spawn. The `spawn` event would be too late for a worker that dies in the same tick.
  subscribe("child_process", (message) => {
    const scope = currentScope();
    if (scope) intercept((message as { process: Spawnable }).process, scope);
  });
  for (const name of ["spawnSync", "execSync", "execFileSync"] as const)
    Object.assign(childProcess, { [name]: interceptSync(childProcess[name] as SyncCall) });
  syncBuiltinESMExports();
}

/** Asks the attempt's remaining children to end, while this worker can still reap them. The host deals with the rest. */
export async function endChildren({ children }: AttemptScope): Promise<void> {
  if (children.size === 0) return;
  const [{ default: treeKill }, { default: which }] = await Promise.all([import("tree-kill"), import("which")]);
  if (!(await which(TREE_HELPER, { nothrow: true }))) return;
  const kills = [...children].map(({ pid }) => new Promise((done) => treeKill(pid as number, "SIGTERM", done)));
  await within(EXIT_WAIT_MS, Promise.all([...kills, ...[...children].map((child) => living.get(child))]));
}

export async function childrenReaped(): Promise<void> {
  await Promise.all(living.values());
}

/** Kills every child process. Called when the worker's Pi has died. */
export function killChildren(): void {
  for (const child of living.keys()) if (!signalGroup(child.pid as number, "SIGKILL")) child.kill("SIGKILL");
}

function intercept(child: Spawnable, scope: AttemptScope): void {
  const spawn = child.spawn.bind(child);
  child.spawn = (options) => {
    const others = options.envPairs?.filter((pair) => !pair.startsWith(`${RUN_MARKER}=`)) ?? [];
    const envPairs = [...others, `${RUN_MARKER}=${scope.job.runId}`];
    const { stdio, diverted } = divert(options.stdio);
    const result = spawn({ ...options, cwd: resolve(options.cwd ?? ""), stdio, envPairs });
    for (const fd of diverted)
      child.stdio?.[fd]?.on("data", (chunk: Buffer) => writeLog(chunk, scope)).on("error", ignore);
    if (child.pid) track(child, child.pid, scope);
    return result;
  };
}

function track(child: ChildProcess, pid: number, scope: AttemptScope): void {
  scope.ranCommands = true;
  scope.children.add(child);
  scope.link.report({ type: "spawned", process: identify(pid, Date.now()) });
  const exit = Promise.withResolvers<void>();
  living.set(child, exit.promise);
  child.prependOnceListener("exit", () => {
    scope.children.delete(child);
    living.delete(child);
    scope.link.report({ type: "exited", pid, leftGroup: signalGroup(pid, 0) });
    exit.resolve();
  });
}

function interceptSync(original: SyncCall): SyncCall {
  return (command, ...rest) => {
    const scope = currentScope();
    if (!scope) return original(command, ...rest);
    scope.ranCommands = true;
    const options = (rest.find((arg) => arg && !Array.isArray(arg)) ?? {}) as SpawnSyncOptions;
    const { stdio, diverted } = divert(options.stdio);
    const env = { ...(options.env ?? process.env), [RUN_MARKER]: scope.job.runId };
    const cwd = options.cwd instanceof URL ? options.cwd : resolve(options.cwd ?? "");
    // Output that is collected has a size limit, which inherited output must not run into.
    const limit = diverted.length > 0 ? { maxBuffer: Number.POSITIVE_INFINITY } : {};
    const result = original(command, ...rest.filter(Array.isArray), { ...options, ...limit, cwd, stdio, env });
    const output = (result as { output?: (Buffer | string | null)[] } | null)?.output ?? [
      null,
      result as Buffer | null,
    ];
    for (const fd of diverted) writeLog(output[fd] ?? "", scope);
    return result;
  };
}

/** Replaces each inherited descriptor: input with nothing, output with a pipe whose number is in `diverted`. */
function divert(requested: unknown): { stdio: unknown; diverted: number[] } {
  const stdio: unknown = requested === "inherit" ? ["inherit", "inherit", "inherit"] : requested;
  if (!Array.isArray(stdio)) return { stdio, diverted: [] };
  const inherited: unknown[] = ["inherit", 0, 1, 2, process.stdout, process.stderr];
  return {
    stdio: stdio.map((entry, fd) => (inherited.includes(entry) ? (fd === 0 ? "ignore" : "pipe") : entry)),
    diverted: [1, 2].filter((fd) => inherited.includes(stdio[fd])),
  };
}

function signalGroup(leader: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-leader, signal);
  } catch {
    return false;
  }
}
