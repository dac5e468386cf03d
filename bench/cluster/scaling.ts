import { setTimeout as sleep } from "node:timers/promises";
import type { Cluster } from "../../test/support/queue.ts";
import { bash } from "../../test/support/steps.ts";
import { rounded } from "../support/figures.ts";
import { play } from "./play.ts";

const TASKS = 48;
const SLOTS = 4;
const TURN_MS = 3000;

/** The same tasks on one, two and four workers. Each edits a file in a worktree, in two turns. */
export async function scaling(cluster: Cluster): Promise<(string | number)[][]> {
  const steps = [() => sleep(TURN_MS, bash("echo done > note")), () => sleep(TURN_MS, "done")];
  const rows: number[][] = [];
  let [started, alone] = [0, 0];
  for (const workers of [1, 2, 4]) {
    while (started < workers) await cluster.machine(`worker-${started++}`, ["--concurrency", `${SLOTS}`]);
    // The workers share this machine's cores, so their threads boot beforehand.
    await play(cluster, workers * SLOTS, steps, []);
    const scripts = await play(cluster, TASKS, steps, ["--worktree", "work"]);
    const seconds = (performance.now() - Math.min(...scripts.map(({ requests }) => requests[0]?.at ?? 0))) / 1000;
    alone ||= seconds;
    rows.push([workers, seconds, TASKS / seconds, alone / seconds / workers].map(rounded));
  }
  return [["Workers", "Seconds", "Tasks a second", "Of linear"], ...rows];
}
