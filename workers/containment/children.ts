// Keeps track of the processes that attempts have started, and ends them.

import type { ChildProcess } from "node:child_process";
import { within } from "../../lib/shared/async.ts";
import { identify } from "../../lib/shared/process-id.ts";
import type { AttemptScope } from "./scope.ts";

const EXIT_WAIT_MS = 200;
/** The program that tree-kill starts, where that is not `ps`. If it is missing, tree-kill throws uncatchably. */
const TREE_HELPERS: Partial<Record<NodeJS.Platform, string>> = { win32: "taskkill", darwin: "pgrep" };

const living = new Map<ChildProcess, { pid: number; exited: Promise<void> }>();

/** Reports the child to the host, now and when it exits. */
export function trackChild(child: ChildProcess, pid: number, scope: AttemptScope): void {
  scope.ranCommands = true;
  scope.children.add(child);
  scope.link.report({ type: "spawned", process: identify(pid, Date.now()) });
  const exit = Promise.withResolvers<void>();
  living.set(child, { pid, exited: exit.promise });
  child.prependOnceListener("exit", () => {
    scope.children.delete(child);
    living.delete(child);
    scope.link.report({ type: "exited", pid, leftGroup: signalGroup(pid, 0) });
    exit.resolve();
  });
}

/** Asks the attempt's remaining children to end, while this worker can still reap them. The host deals with the rest. */
export async function endChildren({ children }: AttemptScope): Promise<void> {
  if (children.size === 0) return;
  const [{ default: treeKill }, { default: which }] = await Promise.all([import("tree-kill"), import("which")]);
  if (!(await which(TREE_HELPERS[process.platform] ?? "ps", { nothrow: true }))) return;
  const remaining = [...children].flatMap((child) => living.get(child) ?? []);
  const ended = remaining.map(async ({ pid, exited }) => {
    await new Promise((done) => treeKill(pid, "SIGTERM", done));
    await exited;
  });
  await within(EXIT_WAIT_MS, Promise.all(ended));
}

export async function childrenReaped(): Promise<void> {
  await Promise.all([...living.values()].map(({ exited }) => exited));
}

/** Kills every child process. Called when the worker's Pi has died. */
export function killChildren(): void {
  for (const [child, { pid }] of living) {
    const ledGroup = signalGroup(pid, "SIGKILL");
    if (!ledGroup) child.kill("SIGKILL");
  }
}

/** Returns whether there is such a group that we may signal. */
function signalGroup(leader: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-leader, signal);
  } catch {
    return false;
  }
}
