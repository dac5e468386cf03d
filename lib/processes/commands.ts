import { setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import type { ProcessId } from "../../protocol/messages.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { isSameProcess, START_TOLERANCE } from "../shared/process-id.ts";
import { findProcess, type ProcessRow, processTable } from "./table.ts";

const ROUNDS: NodeJS.Signals[] = ["SIGTERM", "SIGKILL", "SIGKILL", "SIGKILL"];
const ROUND_MS = 400;
const POLL_MS = 10;
/** A look fails when descriptors have run out, and they come back as other runs end. */
const PERSISTENCE = { retries: 12, minTimeout: 20, maxTimeout: 2000, randomize: true };

export interface RunCommands {
  runId: string;
  /** Processes that the run was seen to start. */
  commands: ProcessId[];
  /** The start of the Pi that owned the run. Nothing older can be the run's. */
  since: number;
}

/**
 * Ends every process that is provably the run's. Later rounds also catch those that were forked meanwhile.
 * Resolves to a warning if it cannot be sure that they have gone.
 */
export async function endCommands(runCommands: RunCommands): Promise<string | undefined> {
  let known = runCommands.commands;
  const look = (): Promise<ProcessId[]> => pRetry(() => findCommands({ ...runCommands, commands: known }), PERSISTENCE);
  try {
    for (const signal of ROUNDS) {
      known = await look();
      if (known.length === 0) return undefined;
      await Promise.all(known.map(({ pid }) => send(pid, signal)));
      await waitForExit(known).catch(ignore);
    }
    known = await look();
    return known.length > 0
      ? `These commands would not end: pid ${known.map(({ pid }) => pid).join(", ")}.`
      : undefined;
  } catch (error) {
    return `Its commands may still be running, since the processes could not be listed: ${messageOf(error)}.`;
  }
}

/** Who remains in the group of a command that has just exited. Later, the group's number would prove nothing. */
export async function groupMembers(group: number): Promise<ProcessId[]> {
  const rows = await pRetry(processTable, { ...PERSISTENCE, retries: 3 });
  return rows.filter((row) => row.group === group).map(({ pid, start }) => ({ pid, start }));
}

/** The proofs: it was recorded, it carries the run's marker, or a proven process is its parent or leads its group. */
async function findCommands({ runId, commands, since }: RunCommands): Promise<ProcessRow[]> {
  const rows = (await processTable()).filter(
    ({ pid, start }) => pid !== process.pid && start >= since - START_TOLERANCE,
  );
  const markers = await Promise.all(rows.map((row) => row.runId()));
  // What started together with a recorded command, in its group, is as sure as that command, and may have outlived it.
  const isRecorded = ({ pid, group, start }: ProcessRow): boolean =>
    commands.some((known) => [pid, group].some((id) => isSameProcess(known, { pid: id, start })));
  const proven = new Set(rows.filter((row, at) => markers[at] === runId || isRecorded(row)));
  for (const { pid, start } of proven) {
    for (const row of rows) if ((row.parent === pid || row.group === pid) && row.start >= start) proven.add(row);
  }
  return [...proven].filter(({ zombie }) => !zombie);
}

async function send(pid: number, signal: NodeJS.Signals): Promise<void> {
  // Elsewhere tree-kill can throw where no one can catch it, so it runs only in workers there.
  if (process.platform === "win32") {
    const { default: treeKill } = await import("tree-kill");
    return new Promise((resolve) => treeKill(pid, signal, () => resolve()));
  }
  try {
    process.kill(pid, signal);
  } catch {
    // It has just ended, or it has become another user's.
  }
}

async function waitForExit(processes: ProcessId[]): Promise<void> {
  const isRunning = async (known: ProcessId): Promise<boolean> => {
    const found = await findProcess(known.pid);
    return !!found && !found.zombie && isSameProcess(known, found);
  };
  const deadline = performance.now() + ROUND_MS;
  while (performance.now() < deadline && (await Promise.all(processes.map(isRunning))).includes(true))
    await sleep(POLL_MS);
}
