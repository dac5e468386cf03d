// Batches of worktree tasks that are killed at random and run again, and then applies that race and are killed.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { coldCli, jsonLines, killedApply, resultsIn } from "../../test/support/cli.ts";
import type { Script } from "../../test/support/model.ts";
import { processesOf } from "../../test/support/processes.ts";
import { bash } from "../../test/support/steps.ts";
import { World } from "../../test/support/world.ts";
import { countRepeats, type Repeats } from "./repeats.ts";

const TASKS = 16;
const KILLS_A_BATCH = 3;
const LONGEST_INVOCATION_MS = 4000;
const APPLIES_AT_ONCE = 4;
const COMMAND = ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--worktree", "chaos", "--runs-per-worker", "4"];

export async function editUnderKills(
  batches: number,
  random: () => number,
): Promise<{ broken: Record<string, number>; repeats: Repeats }> {
  const broken: Record<string, number> = {};
  const scripts: Script[] = [];
  for (let batch = 0; batch < batches; batch++) {
    const world = await World.create();
    const counts = await oneBatch(world, random, scripts).finally(() => world.close());
    for (const [name, count] of Object.entries(counts)) broken[name] = (broken[name] ?? 0) + count;
  }
  return { broken, repeats: countRepeats(scripts) };
}

/** Each task changes its own line of a shared file, and adds a file. */
async function oneBatch(world: World, random: () => number, all: Script[]): Promise<Record<string, number>> {
  const keys = Array.from({ length: TASKS }, (_, key) => key);
  world.write("project/shared.txt", keys.map((key) => `task ${key} open\n-\n-\n`).join(""));
  const first = (key: number): string => `sed -i 's/task ${key} open/task ${key} done/' shared.txt`;
  const second = (key: number): string => `echo ${key} > ${key}.txt`;
  const scripts = keys.map((key) =>
    world.model.script(
      () => sleep(300, bash(first(key))),
      () => sleep(300, bash(second(key))),
      // As a model would, it repeats a call that it is told was interrupted.
      ({ body }) => (JSON.stringify(body).includes("was interrupted") ? bash(`${first(key)}; ${second(key)}`) : "done"),
      ({ lastToolResult }) =>
        lastToolResult?.includes("was interrupted") ? bash(`${first(key)}; ${second(key)}`) : "done",
    ),
  );
  all.push(...scripts);
  world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }, key) => ({ key, prompt }))));
  for (let kill = 0; kill < KILLS_A_BATCH; kill++) {
    const invocation = coldCli(world, COMMAND);
    await Promise.race([invocation, sleep(random() * LONGEST_INVOCATION_MS)]);
    invocation.kill("SIGKILL");
    await invocation;
  }
  await coldCli(world, COMMAND);
  const results = resultsIn(world.read("out.jsonl")).filter(({ state }) => state === "completed");

  const apply = async (id: string): Promise<void> => {
    if ((await killedApply(world, id, Math.floor(random() * 4))).signal) await coldCli(world, ["apply", id]);
  };
  for (let at = 0; at < results.length; at += APPLIES_AT_ONCE)
    await Promise.all(results.slice(at, at + APPLIES_AT_ONCE).map(({ id }) => apply(id as string)));
  const hasLanded = (key: number): boolean =>
    world.read("project/shared.txt").includes(`task ${key} done`) && existsSync(world.path(`project/${key}.txt`));
  return {
    "Tasks without exactly one result": keys.filter((key) => results.filter((r) => r.key === key).length !== 1).length,
    "Edits lost": keys.filter((key) => !hasLanded(key)).length,
    "Worktrees left": world.git("worktree", "list").split("\n").length - 1,
    "Processes left by batches": processesOf(world).length,
  };
}
