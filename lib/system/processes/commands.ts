import { setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import type { ProcessId } from "../../../protocol/messages.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { isSameProcess, START_TOLERANCE } from "../../shared/process-id.ts";
import { findProcess, type ProcessRow, processTable } from "./table.ts";

const ROUNDS: NodeJS.Signals[] = ["SIGTERM", "SIGKILL", "SIGKILL", "SIGKILL"];
const ROUND_MS = 400;
const POLL_MS = 10;
/** Listing processes fails when file descriptors run out. It is retried, since other runs free them as they end. */
const RETRY_OPTIONS = { retries: 12, minTimeout: 20, maxTimeout: 2000, randomize: true };

export interface RunCommands {
  runId: string;
  /** Processes that the run was seen to start. */
  commands: ProcessId[];
  /** The start time of the Pi process that owned the run. An older process cannot belong to the run. */
  since: number;
}

/**
 * Ends every process that provably belongs to the run. Later rounds also catch processes that were forked meanwhile.
 * Resolves to a warning if it cannot confirm that all have ended.
 */
export async function endCommands(runCommands: RunCommands): Promise<string | undefined> {
  let known = runCommands.commands;
  const findRemaining = (): Promise<ProcessId[]> =>
    pRetry(() => findCommands({ ...runCommands, commands: known }), RETRY_OPTIONS);
  try {
    for (const signal of ROUNDS) {
      known = await findRemaining();
      if (known.length === 0) return undefined;
      await Promise.all(known.map(({ pid }) => send(pid, signal)));
      // If the processes cannot be read, the next listing is retried and reports that.
      await waitForExit(known).catch(ignore);
    }
    known = await findRemaining();
    return known.length > 0
      ? `These commands would not end: pid ${known.map(({ pid }) => pid).join(", ")}.`
      : undefined;
  } catch (error) {
    return `Its commands may still be running, since the processes could not be listed: ${messageOf(error)}.`;
  }
}

/** Lists a process group. Call it just after the group's command exits, since the ID may be reused later. */
export async function groupMembers(group: number): Promise<ProcessId[]> {
  const rows = await pRetry(processTable, { ...RETRY_OPTIONS, retries: 3 });
  return rows.filter((row) => row.group === group).map(({ pid, start }) => ({ pid, start }));
}

/** Finds the run's processes: those recorded or with its marker, their descendants, and the groups they lead. */
async function findCommands({ runId, commands, since }: RunCommands): Promise<ProcessRow[]> {
  const rows = (await processTable()).filter(
    ({ pid, start }) => pid !== process.pid && start >= since - START_TOLERANCE,
  );
  const markers = await Promise.all(rows.map((row) => row.runId()));
  // A process that started with a recorded command, in its group, is also the run's, even if that command has exited.
  const isRecorded = ({ pid, group, start }: ProcessRow): boolean =>
    commands.some((known) => [pid, group].some((id) => isSameProcess(known, { pid: id, start })));
  const proven = new Set(rows.filter((row, at) => markers[at] === runId || isRecorded(row)));
  for (const { pid, start } of proven) {
    for (const row of rows) if ((row.parent === pid || row.group === pid) && row.start >= start) proven.add(row);
  }
  return [...proven].filter(({ zombie }) => !zombie);
}

async function send(pid: number, signal: NodeJS.Signals): Promise<void> {
  // On other systems tree-kill can throw an uncatchable error, so there it is used only inside workers.
  if (process.platform === "win32") {
    const { default: treeKill } = await import("tree-kill");
    return new Promise((resolve) => treeKill(pid, signal, () => resolve()));
  }
  try {
    process.kill(pid, signal);
  } catch {
    // The process has just ended, or now belongs to another user.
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
