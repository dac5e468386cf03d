import { readFileSync } from "node:fs";
import type { ProcessId } from "../../protocol/messages.ts";

/** Every command of a run has this variable set to the run's ID, so it can be found after the worker or Pi dies. */
export const RUN_MARKER = "PI_SUBAGENT_RUN";

export interface ProcessInfo extends ProcessId {
  parent: number;
  group: number;
  zombie: boolean;
}

/** `ps` rounds start times to the second. */
export const START_TOLERANCE = process.platform === "linux" ? 0 : 2000;

export function isSameProcess(a: ProcessId, b: ProcessId): boolean {
  return a.pid === b.pid && Math.abs(a.start - b.start) <= START_TOLERANCE;
}

/** Identifies a process that cannot have been reaped yet: this one, or a child in the tick that spawned it. */
export function identify(pid: number, startedAt: number): ProcessId {
  try {
    return { pid, start: readProcStat(pid)?.start ?? startedAt };
  } catch {
    // This start time will match no process, but a command can still be found by RUN_MARKER.
    return { pid, start: startedAt };
  }
}

/** Undefined when there is no such process, or no /proc. Throws on any other read error. */
export function readProcStat(pid: number): ProcessInfo | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    // The command's name comes first, in parentheses, and may itself hold spaces and parentheses.
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return {
      pid,
      zombie: fields[0] === "Z",
      parent: Number(fields[1]),
      group: Number(fields[2]),
      start: Number(fields[19]),
    };
  } catch (error) {
    return ignoreIfGone(error);
  }
}

/** Ignores errors that mean the process has gone or is another user's. Rethrows the rest, such as EMFILE. */
export function ignoreIfGone(error: unknown): undefined {
  if (!["ENOENT", "ESRCH", "EACCES", "EPERM"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
}
