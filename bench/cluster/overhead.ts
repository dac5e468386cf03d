import { setTimeout as sleep } from "node:timers/promises";
import type { Cluster } from "../../test/support/queue.ts";
import { call } from "../../test/support/steps.ts";
import { rounded } from "../support/figures.ts";
import { play } from "./play.ts";

const TASKS = 200;
const MORE_TURNS = 8;
const IDLE_SECONDS = 10;

/** What the server spends, by its own counters: on a task of one turn, on each further turn, and on an idle worker. */
export async function overhead(cluster: Cluster): Promise<(string | number)[][]> {
  const counters = async (): Promise<number[]> => {
    const info = await cluster.redis.info();
    const sum = (...names: string[]): number =>
      names.reduce((total, name) => total + Number(new RegExp(`^${name}:(\\S+)`, "m").exec(info)?.[1]), 0);
    return [
      1000 * sum("used_cpu_sys", "used_cpu_user"),
      sum("total_commands_processed"),
      sum("total_net_input_bytes", "total_net_output_bytes") / 1024,
    ];
  };
  const spentOn = async (work: () => Promise<unknown>): Promise<number[]> => {
    const before = await counters();
    await work();
    return difference(await counters(), before);
  };
  cluster.world.write("project/page.txt", `${"x".repeat(99)}\n`.repeat(40));
  const flags = ["--tools", "!*,read", "--max-cost", "1000"];
  const reads = Array.from({ length: MORE_TURNS }, () => call("read", { path: "page.txt" }));

  const alone = await spentOn(() => sleep(1000 * IDLE_SECONDS));
  await cluster.machine("worker", ["--concurrency", "16", "--runs-per-worker", "16"]);
  const idle = await spentOn(() => sleep(1000 * IDLE_SECONDS));
  await play(cluster, 16, ["done"], flags);
  const short = await spentOn(() => play(cluster, TASKS, ["done"], flags));
  const long = await spentOn(() => play(cluster, TASKS, [...reads, "done"], flags));
  const each = (figures: number[], count: number): number[] => figures.map((figure) => rounded(figure / count));
  return [
    ["", "CPU, ms", "Commands, with those in scripts", "KB in and out"],
    ["A task of one turn", ...each(short, TASKS)],
    ["Each further turn, which reads 4 KB", ...each(difference(long, short), TASKS * MORE_TURNS)],
    ["An idle worker, each second", ...each(difference(idle, alone), IDLE_SECONDS)],
  ];
}

function difference(figures: number[], others: number[]): number[] {
  return figures.map((figure, at) => figure - (others[at] ?? 0));
}
