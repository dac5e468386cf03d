import { cli, jsonLines, resultsIn } from "../../support/cli.ts";

/** Writes a task for each list of steps, under its key, and returns the function that runs the batch. */
export function batchOf(world, tasks, options = {}) {
  const lines = Object.entries(tasks).map(([key, steps]) => ({
    key,
    prompt: world.model.script(...steps).prompt,
    ...options,
  }));
  world.write("tasks.jsonl", jsonLines(lines));
  return (...flags) => cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", ...flags]);
}

export const resultsOf = (world) => resultsIn(world.read("out.jsonl"));
export const reportOf = async (world) => JSON.parse((await cli(world, ["report", "../out.jsonl", "--json"])).stdout);
