import type { BatchResult } from "../../lib/index.ts";
import { jsonLines, resultsIn } from "../../test/support/cli.ts";
import type { Script, Step } from "../../test/support/model.ts";
import type { Cluster } from "../../test/support/queue.ts";

/** Writes a batch whose tasks all take these steps. */
export function prepare({ world }: Cluster, tasks: number, steps: Step[]): Script[] {
  const scripts = Array.from({ length: tasks }, () => world.model.script(...steps));
  world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }, key) => ({ key, prompt }))));
  return scripts;
}

/** Runs a new batch to its end, and throws unless every task completes. */
export async function play(cluster: Cluster, tasks: number, steps: Step[], flags: string[]): Promise<Script[]> {
  const scripts = prepare(cluster, tasks, steps);
  const { exitCode, stderr } = await cluster.batch("--fresh", "--concurrency", "1024", ...flags);
  if (exitCode !== 0) throw new Error(stderr);
  return scripts;
}

export function resultsOf({ world }: Cluster): BatchResult[] {
  return resultsIn(world.read("out.jsonl"));
}
