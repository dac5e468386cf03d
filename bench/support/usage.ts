// What processes use, read from /proc, so the benchmarks need Linux.
import { readdirSync, readFileSync } from "node:fs";
import { processesOf } from "../../test/support/processes.ts";
import type { World } from "../../test/support/world.ts";

const MS_PER_TICK = 10;

/** Proportional set size counts shared pages once across processes. Its anonymous part leaves out mapped files. */
type Measure = "Pss" | "Pss_Anon";

export function memoryMb(pid: number, measure: Measure = "Pss"): number {
  try {
    return (
      Number(
        new RegExp(`^${measure}:\\s+(\\d+)`, "m").exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0,
      ) / 1024
    );
  } catch {
    return 0;
  }
}

export function treeMemoryMb(world: World, measure?: Measure): number {
  return processesOf(world).reduce((sum, pid) => sum + memoryMb(pid, measure), 0);
}

/** The highest memory of the world's whole process tree while the work goes on. */
export async function peakMemoryMb(world: World, work: () => Promise<unknown>, measure?: Measure): Promise<number> {
  let peak = 0;
  const sampler = setInterval(() => {
    peak = Math.max(peak, treeMemoryMb(world, measure));
  }, 500);
  await work().finally(() => clearInterval(sampler));
  return Math.max(peak, treeMemoryMb(world, measure));
}

/** Of the whole process, or of one of its threads. The main thread's ID is the pid. */
export function cpuMs(pid: number, thread?: number): number {
  const stat = readFileSync(thread ? `/proc/${pid}/task/${thread}/stat` : `/proc/${pid}/stat`, "utf8");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return (Number(fields[11]) + Number(fields[12])) * MS_PER_TICK;
}

/** Returns the function that stops watching. It gives the CPU time of each process that the world had meanwhile. */
export function watchCpu(world: World, main: number): () => { all: number; main: number } {
  const seen = new Map<number, number>();
  let mainThread = 0;
  const sampler = setInterval(() => {
    try {
      mainThread = cpuMs(main, main);
      for (const pid of processesOf(world)) seen.set(pid, cpuMs(pid));
    } catch {
      // One has just exited.
    }
  }, 250);
  return () => {
    clearInterval(sampler);
    return { all: [...seen.values()].reduce((sum, ms) => sum + ms, 0), main: mainThread };
  };
}

export function countOf(pid: number, what: "task" | "fd"): number {
  return readdirSync(`/proc/${pid}/${what}`).length;
}
