import { jsonLines, resultsIn } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { Cluster } from "../../support/queue.ts";

/** A test with a world and a queue of its own. `tasks` takes a list of steps for each task, and returns their scripts. */
export function inCluster(body, options) {
  return inWorld(async (world) => {
    const cluster = await Cluster.start(world, options);
    const tasks = (...plays) => {
      const scripts = plays.map((steps) => world.model.script(...[steps].flat()));
      world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }, key) => ({ key, prompt }))));
      return scripts;
    };
    const results = () => resultsIn(world.read("out.jsonl"));
    await body({ world, cluster, tasks, results }).finally(() => cluster.close());
  });
}

export const machineOf = ({ headers }) => headers.authorization.replace("Bearer key-of-", "");
export const turnsOf = ({ requests }) => requests.map(({ turn }) => turn);
