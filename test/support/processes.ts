import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, watch } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { readProcStat } from "../../lib/shared/process-id.ts";
import type { World } from "./world.ts";

/** A file for a command to write a pid to, and the promise of that pid. */
export function pidFile({ root }: World): { file: string; pid: Promise<number> } {
  const file = join(root, `pid-${randomUUID()}`);
  const pid = new Promise<number>((resolve) => {
    const watcher = watch(root, () => {
      const written = existsSync(file) && Number(readFileSync(file, "utf8"));
      if (!written) return;
      watcher.close();
      resolve(written);
    }).unref();
  });
  return { file, pid };
}

export function isRunning(pid: number): boolean {
  return readProcStat(pid)?.zombie === false;
}

/** For what the system gives no event, such as the end of a process that is not our child. */
export async function eventually(isTrue: () => unknown): Promise<void> {
  // A look can cost as much as a command, so a long wait takes fewer.
  for (let pauseMs = 20; !(await isTrue()); pauseMs = Math.min(pauseMs + 10, 150))
    await sleep(pauseMs, undefined, { ref: false });
}

/** The living processes that were started in this world: its Pis, their workers and their commands. */
export function processesOf({ root }: World): number[] {
  const belongs = (pid: number): boolean => {
    try {
      return readFileSync(`/proc/${pid}/environ`, "latin1").split("\0").includes(`HOME=${root}`);
    } catch {
      return false;
    }
  };
  return readdirSync("/proc")
    .map(Number)
    .filter((pid) => pid && belongs(pid));
}
