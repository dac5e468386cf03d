import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { within } from "../../lib/shared/async.ts";
import { coldCli } from "../../test/support/cli.ts";
import { textOf } from "../../test/support/model.ts";
import type { Cluster } from "../../test/support/queue.ts";
import { bash } from "../../test/support/steps.ts";
import type { Command } from "../../test/support/warm-cli.ts";
import { prepare, resultsOf } from "./play.ts";

const SEED = Number(process.env.SEED ?? 1);
const TASKS = 60;
const EDITS = 4;
const TURN_MS = 700;
const WORKERS = ["east", "west", "north"];
const MOST_KILLS = 24;

/** Kills workers, the server and the coordinator at random, and then counts what was lost or doubled. */
export async function kills(cluster: Cluster): Promise<(string | number)[][]> {
  const { world } = cluster;
  const edits = Array.from({ length: EDITS }, (_, n) => () => sleep(TURN_MS, bash(`echo ${n} >> notes`)));
  const scripts = prepare(cluster, TASKS, [...edits, () => sleep(TURN_MS, "done")]);
  const workers = new Map<string, Command>();
  const hire = async (name: string): Promise<unknown> =>
    workers.set(name, (await cluster.machine(name, ["--concurrency", "4", "--runs-per-worker", "4"])).worker);
  const start = (): Command => cluster.batch("--worktree", "work", "--concurrency", "64");
  await Promise.all(WORKERS.map(hire));
  let batch = start();

  const blows = fc.tuple(
    fc.constantFrom(...WORKERS, "server", "server", "coordinator"),
    fc.integer({ min: 1000, max: 5000 }),
  );
  const killed: string[] = [];
  for (const [victim, afterMs] of await fc.sample(fc.noBias(blows), { seed: SEED, numRuns: MOST_KILLS })) {
    if (await within(afterMs, batch)) break;
    killed.push(WORKERS.includes(victim) ? "worker" : victim);
    const command = victim === "coordinator" ? batch : workers.get(victim);
    command?.kill("SIGKILL");
    await (command ?? cluster.killServer());
    if (victim === "server") await sleep(afterMs / 2).then(() => cluster.startServer());
    else if (victim === "coordinator") batch = start();
    else await hire(victim);
  }
  // One that began while the server was down has been refused.
  if ((await batch).stderr.includes("cannot be reached")) batch = start();
  await batch;

  const results = resultsOf(cluster);
  const faults = { lostEdits: 0, doubledEdits: 0, repeatedTurns: 0 };
  for (const { key, changes } of results) {
    const { requests = [] } = scripts[key as number] ?? {};
    const lines = changes ? world.git("show", `${changes.branch}:notes`).split("\n") : [];
    const told = requests.at(-1)?.body.messages.filter(({ role }) => role === "tool") ?? [];
    faults.lostEdits += told.filter(
      (result, n) => !/interrupted/.test(textOf(result)) && !lines.includes(`${n}`),
    ).length;
    faults.doubledEdits += lines.length - new Set(lines).size;
    faults.repeatedTurns += requests.filter(({ turn }, at) => turn < (requests[at - 1]?.turn ?? 0)).length;
  }
  const completed = new Set(results.filter(({ value }) => value === "done").map(({ key }) => key));
  const runs = JSON.parse((await coldCli(world, ["list", "--json"])).stdout);
  const times = (kind: string): number => killed.filter((victim) => victim === kind).length;
  return [
    ["Count", `${TASKS} tasks, seed ${SEED}`],
    ["Kills of a node, the server, the coordinator", ["worker", "server", "coordinator"].map(times).join(", ")],
    ["Tasks that did not complete", TASKS - completed.size],
    ["Results and stored runs beyond one a task", results.length + runs.length - 2 * TASKS],
    ["Edits lost", faults.lostEdits],
    ["Edits made twice", faults.doubledEdits],
    ["Finished turns paid for again", faults.repeatedTurns],
    ["Requests that a kill cut, and that were sent again", world.model.requestCount - TASKS * (EDITS + 1)],
  ];
}
