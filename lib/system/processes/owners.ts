import { randomUUID } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { hostname, uptime } from "node:os";
import type { Owner } from "../../domain/owner.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { identify, isSameProcess, type ProcessInfo } from "../../shared/process-id.ts";
import { machineId } from "./machine-id.ts";
import { findProcess } from "./table.ts";

const TICKS_PER_SECOND = 100;
const CLOCK_SLACK_MS = 5000;
const RELEASED: unique symbol = Symbol.for("pi-subagent-pool.released-owners");

const shared = globalThis as { [RELEASED]?: Set<string> };
shared[RELEASED] ??= new Set();
/** The tokens of this process's disposed managers. The set is global, so every copy of this module shares it. */
const released = shared[RELEASED];

const thisProcess = {
  ...identify(process.pid, Math.round(Date.now() - process.uptime() * 1000)),
  host: hostname(),
  machine: await machineId(),
  boot: readOrUndefined(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8")),
  namespace: readOrUndefined(() => readlinkSync("/proc/self/ns/pid")),
};

export function newOwner(): Owner {
  return { ...thisProcess, token: randomUUID() };
}

export function releaseOwner({ token }: Owner): void {
  released.add(token);
}

export function describeOwner({ pid, host }: Owner): string {
  return `another process (pid ${pid} on ${host ?? thisProcess.host})`;
}

/** A sentence on how to release what an owner holds. Empty if this process can check whether the owner is alive. */
export function releaseHint(owner: Owner | undefined, id: string): string {
  return !owner || sharesProcesses(owner) ? "" : ` If that process has ended, run "subagents release ${id}".`;
}

/** Whether the owner is in the same boot and PID namespace as this process, so that its pids are valid here. */
export function sharesProcesses(owner: Owner): boolean {
  return thisProcess.boot
    ? owner.boot === thisProcess.boot && owner.namespace === thisProcess.namespace
    : isFromHere(owner) && !owner.boot;
}

function isFromHere({ machine, host }: Owner): boolean {
  return machine && thisProcess.machine ? machine === thisProcess.machine : host === thisProcess.host;
}

/** Whether the owner has provably ended. An owner on another machine or in another container counts as alive. */
export async function isDead(owner: Owner): Promise<boolean> {
  if (owner.isReleased || released.has(owner.token)) return true;
  if (!sharesProcesses(owner)) return isFromHere(owner) && owner.boot !== thisProcess.boot;
  if (!processExists(owner.pid)) return true;
  const found = await findIfPossible(owner.pid);
  return !!found && (found.zombie || !isSameProcess(owner, found));
}

/** `isDead` for a record that has only a pid. A process newer than the run is not its owner. */
export async function isDeadOrNewerThan(pid: number, runStartedAt: number): Promise<boolean> {
  if (!processExists(pid)) return true;
  const found = await findIfPossible(pid);
  if (!found) return false;
  const bootedAt = Date.now() - uptime() * 1000;
  const startedAt = process.platform === "linux" ? bootedAt + (found.start / TICKS_PER_SECOND) * 1000 : found.start;
  return found.zombie || startedAt > runStartedAt + CLOCK_SLACK_MS;
}

/** A failure to ask the system proves nothing, so the process then counts as alive. */
function findIfPossible(pid: number): Promise<ProcessInfo | undefined> {
  return findProcess(pid).catch(ignore);
}

export function processExists(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

function readOrUndefined(read: () => string): string | undefined {
  try {
    return read().trim();
  } catch {
    return undefined;
  }
}

export function belongsElsewhere({ id, owner }: { id: string; owner?: Owner }, verb: string): SubagentError {
  const holder = owner ? describeOwner(owner) : "another process";
  const alternative = owner?.socket ? `, or have the user run "subagents ${verb}"` : "";
  const reason = `Run ${id} belongs to ${holder}, so ${verb} it there${alternative}.`;
  return new SubagentError("AGENT_FAILED", reason + releaseHint(owner, id));
}
