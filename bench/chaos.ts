// Runs with seeded random faults, then kills of the host, all through the real Pi. Exits with 1 if a guarantee broke.
// `--only sequences` plays just the sequences of applies and undos. With `--sequences 1 --seed N` it repeats one.

import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import * as fc from "fast-check";
import pLimit from "p-limit";
import type { RunDetail } from "../lib/index.ts";
import { ignore } from "../lib/shared/errors.ts";
import { playSeed } from "../test/support/combinations/play.ts";
import type { Call, Script } from "../test/support/model.ts";
import type { Pi } from "../test/support/pi.ts";
import { processesOf } from "../test/support/processes.ts";
import { bash, fault } from "../test/support/steps.ts";
import { POOL_SETTINGS, World } from "../test/support/world.ts";
import { editUnderKills } from "./chaos/edits.ts";
import { countRepeats } from "./chaos/repeats.ts";
import { playSequences } from "./chaos/sequences.ts";
import { CRASHES, HANGS } from "./support/faults.ts";
import { printTable, saveJson, spread } from "./support/figures.ts";
import { countOf, memoryMb, treeMemoryMb } from "./support/usage.ts";

const { values } = parseArgs({
  options: {
    runs: { type: "string", default: "1000" },
    kills: { type: "string", default: "50" },
    batches: { type: "string", default: "5" },
    combinations: { type: "string", default: "200" },
    sequences: { type: "string", default: "500" },
    only: { type: "string" },
    seed: { type: "string", default: "1" },
  },
});
const [RUNS, KILLS, SEED] = [Number(values.runs), Number(values.kills), Number(values.seed)];
const BATCHES = Number(values.batches);
const SEQUENCES = Number(values.sequences);
const KINDS = ["thread", "process"];
const WAVE = 10;
const FAULT_SHARE = 0.25;
const HANG_TIMEOUT_MS = 1500;

if (values.only === "sequences") process.exit((await playSequences(SEQUENCES, SEED)) > 0 ? 1 : 0);
if (values.only !== undefined) throw new Error(`--only takes "sequences", and got "${values.only}".`);

const draws = await fc.sample(fc.noBias(fc.nat(999_999)), {
  seed: SEED,
  numRuns: 4 * RUNS + 40 * KILLS + 400 * BATCHES,
});
const random = (): number => (draws.pop() ?? 0) / 1e6;

interface Task {
  call: Call;
  fault: string | undefined;
  faultAt?: number;
}

const world = await World.create();
/** Every ID that Pi gave out, and whether the host was killed while the run may have been going. */
const acknowledged = new Map<string, Task & { mayBeInterrupted: boolean }>();
const scripts: Script[] = [];
const detection = new Map<string, number[]>();
const samples: (string | number)[][] = [];

try {
  world.install("faults.js");
  world.write("agent/pi-extensible-workflows/settings.json", { concurrency: 16 });
  for (const worker of KINDS) await endure(worker);
  for (let kill = 0; kill < KILLS; kill++) await killHost(KINDS[kill % 2] as string);
  const [audited, repeats] = [await audit(), countRepeats(scripts)];
  const edited = await editUnderKills(BATCHES, random);
  const seeds = Array.from({ length: Number(values.combinations) }, (_, at) => SEED + at);
  const violations = (await pLimit(availableParallelism()).map(seeds, playSeed)).flat();
  for (const violation of violations) console.error(violation);
  const broken = {
    ...audited,
    ...edited.broken,
    [`Invariants broken in ${seeds.length} combinations of features`]: violations.length,
    [`Departures from the model in ${SEQUENCES} sequences of applies and undos`]: await playSequences(SEQUENCES, SEED),
    "Finished turns paid twice": repeats.finished + edited.repeats.finished,
  };

  printTable(
    `${RUNS} runs, then ${KILLS} kills of the host (${acknowledged.size} IDs in all), then ${BATCHES} batches, seed ${SEED}`,
    [
      ["Guarantee", "Count"],
      ...Object.entries(broken),
      ["(Requests in flight at a kill, and sent again)", repeats.inFlight + edited.repeats.inFlight],
    ],
  );
  const times = (kind: string): string[] =>
    KINDS.map((worker) =>
      detection.has(`${worker} ${kind}`) ? spread(detection.get(`${worker} ${kind}`) ?? []) : "–",
    );
  const rows = [...CRASHES, ...HANGS].map((kind) => [kind, ...times(kind)]);
  printTable(`From the faulty call to the failed state, ms. A hang meets a timeoutMs of ${HANG_TIMEOUT_MS}.`, [
    ["Fault", ...KINDS],
    ...rows,
  ]);
  printTable("The host over time", [
    ["Worker", "Runs", "Memory, MB", "With its workers, MB", "Threads", "Descriptors"],
    ...samples,
  ]);
  saveJson("chaos", { broken, detection: Object.fromEntries(detection), samples });
  process.exitCode = Object.values(broken).some(Boolean) ? 1 : 0;
} finally {
  await world.close();
}

/** Every task leaves a detached command behind before it answers or goes wrong. */
function newTask(mode: string): Task {
  const faults = [...CRASHES, ...HANGS];
  const kind = random() < FAULT_SHARE ? faults[Math.floor(random() * faults.length)] : undefined;
  const script = world.model.script(
    bash("nohup sleep 600 >/dev/null 2>&1 &"),
    () => {
      task.faultAt = Date.now();
      return kind ? fault(kind) : "done";
    },
    "done",
  );
  const { prompt } = script;
  scripts.push(script);
  const timeoutMs = HANGS.includes(kind ?? "") ? HANG_TIMEOUT_MS : undefined;
  const task: Task = { call: ["subagents_run", { prompt, mode, timeoutMs }], fault: kind };
  return task;
}

function startHost(worker: string): Promise<Pi> {
  world.write(POOL_SETTINGS, { worker, stopGraceMs: 200, memoryLimitMb: 300 });
  return world.startPi({ args: ["--no-session"] });
}

async function endure(worker: string): Promise<void> {
  const pi = await startHost(worker);
  const pid = pi.process.pid as number;
  const waves = Math.ceil(RUNS / KINDS.length / WAVE);
  for (let wave = 1; wave <= waves; wave++) {
    const tasks = Array.from({ length: WAVE }, () => newTask("foreground"));
    for (const [at, { text }] of (await pi.calls(tasks.map(({ call }) => call))).entries()) {
      acknowledged.set(JSON.parse(text).id, Object.assign(tasks[at] as Task, { mayBeInterrupted: false }));
    }
    if (wave % Math.ceil(waves / 5) === 0)
      samples.push([
        worker,
        wave * WAVE,
        Math.round(memoryMb(pid)),
        Math.round(treeMemoryMb(world)),
        countOf(pid, "task"),
        countOf(pid, "fd"),
      ]);
  }
  await pi.quit();
}

/** The kill comes at any moment from before the launch to after the last result. */
async function killHost(worker: string): Promise<void> {
  const pi = await startHost(worker);
  const tasks = Array.from({ length: 3 }, () => newTask("background"));
  pi.calls(tasks.map(({ call }) => call)).catch(ignore);
  await sleep(random() * 3000);
  await pi.kill();
  const starts = pi.events.filter(({ type }) => type === "tool_execution_start");
  for (const { toolCallId, result } of pi.events.filter(
    ({ type, isError }) => type === "tool_execution_end" && !isError,
  )) {
    const task = tasks[starts.findIndex((start) => start.toolCallId === toolCallId)] as Task;
    acknowledged.set(result.details.id, { ...task, mayBeInterrupted: true });
  }
}

async function audit(): Promise<Record<string, number>> {
  const pi = await startHost("thread");
  // Listing also reconciles the runs that were committed but never acknowledged.
  const listed = await pi.call<RunDetail[]>("inspect", {});
  const stuck = new Set(listed.filter(({ state }) => state === "running").map(({ id }) => id));
  const results = await pi.calls([...acknowledged.keys()].map((id): Call => ["subagents_inspect", { id }]));
  await pi.quit();

  let innocents = 0;
  for (const { text } of results.filter(({ isError }) => !isError)) {
    const run: RunDetail = JSON.parse(text);
    const task = acknowledged.get(run.id);
    if (run.state === "running") stuck.add(run.id);
    if (!task?.fault && run.value !== "done" && !(task?.mayBeInterrupted && run.error?.code === "INTERRUPTED"))
      innocents++;
    if (!task?.fault || !task.faultAt || !run.finishedAt || task.mayBeInterrupted || run.finishedAt < task.faultAt)
      continue;
    const key = `${run.worker} ${task.fault}`;
    detection.set(key, [...(detection.get(key) ?? []), run.finishedAt - task.faultAt]);
  }
  return {
    "Acknowledged records lost": results.filter(({ isError }) => isError).length,
    "Runs stuck as running": stuck.size,
    "Runs failed by another's fault": innocents,
    "Processes left alive": processesOf(world).length,
  };
}
