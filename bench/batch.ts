// Batches of one 2 s model turn a task, through the CLI: the target size, ten times that, and ever higher concurrency.
// usage: npm run bench:batch -- [the numbers of the cases to run, from 1]
import { setTimeout as sleep } from "node:timers/promises";
import { coldCli, jsonLines, resultsIn } from "../test/support/cli.ts";
import { World } from "../test/support/world.ts";
import { printTable, rounded, saveJson, timed } from "./support/figures.ts";
import { peakMemoryMb, watchCpu } from "./support/usage.ts";

const TURN_MS = 2000;
const CASES = [
  { tasks: 2048, concurrency: 256, runsPerWorker: 64 },
  { tasks: 20_480, concurrency: 256, runsPerWorker: 64 },
  { tasks: 2048, concurrency: 512, runsPerWorker: 128 },
  { tasks: 2048, concurrency: 1024, runsPerWorker: 256 },
];

const chosen = process.argv.slice(2).map(Number);
const rows: number[][] = [];
for (const { tasks, concurrency, runsPerWorker } of CASES.filter(
  (_, at) => chosen.length === 0 || chosen.includes(at + 1),
)) {
  const world = await World.create();
  world.model.fallback = () => sleep(TURN_MS, "done");
  world.write(
    "project/tasks.jsonl",
    jsonLines(Array.from({ length: tasks }, (_, n) => ({ prompt: `Triage ticket ${n}.` }))),
  );
  const batch = coldCli(world, [
    "batch",
    "tasks.jsonl",
    "--out",
    "out.jsonl",
    "--concurrency",
    `${concurrency}`,
    "--runs-per-worker",
    `${runsPerWorker}`,
  ]);
  const stopWatching = watchCpu(world, batch.pid as number);
  const took = timed(() => batch);
  // The store is a mapped file, which grows with every run. The system takes its pages back when it needs them.
  const [peakMb, withoutFilesMb] = await Promise.all([
    peakMemoryMb(world, () => batch),
    peakMemoryMb(world, () => batch, "Pss_Anon"),
  ]);
  const cpu = stopWatching();
  const { stderr } = await batch;
  console.error(stderr.split("\n").at(-1));
  const results = resultsIn(world.read("project/out.jsonl"));
  if (results.length !== tasks) throw new Error(stderr);
  for (const message of new Set(results.flatMap(({ error }) => error?.message ?? []))) console.error(message);

  const [seconds, ideal] = [(await took) / 1000, ((tasks / concurrency) * TURN_MS) / 1000];
  rows.push(
    [
      tasks,
      concurrency,
      runsPerWorker,
      seconds,
      seconds / ideal,
      tasks / seconds,
      peakMb,
      withoutFilesMb,
      cpu.all / tasks,
      cpu.main / tasks,
      results.filter(({ state }) => state !== "completed").length,
    ].map(rounded),
  );
  await world.close();
}
const head = [
  "Tasks",
  "Concurrency",
  "Runs a worker",
  "Seconds",
  "× ideal",
  "Tasks a second",
  "Peak MB",
  "Without mapped files",
  "CPU ms a task",
  "Of that, main thread",
  "Failed",
];
printTable("From the command's start to its exit", [head, ...rows]);
saveJson("batch", { head, rows });
