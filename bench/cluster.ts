// One batch on several workers, each with its own home and clone, and a real Valkey. Name parts to run only those.
import { coldCli } from "../test/support/cli.ts";
import { Cluster } from "../test/support/queue.ts";
import { World } from "../test/support/world.ts";
import { kills } from "./cluster/kills.ts";
import { overhead } from "./cluster/overhead.ts";
import { scaling } from "./cluster/scaling.ts";
import { printTable, saveJson } from "./support/figures.ts";

const wanted = process.argv.slice(2);
const tables: Record<string, (string | number)[][]> = {};
for (const [name, measure] of Object.entries({ scaling, overhead, kills })) {
  if (wanted.length > 0 && !wanted.includes(name)) continue;
  const world = await World.create();
  const cluster = await Cluster.start(world, { run: coldCli });
  const table = await measure(cluster).finally(() => cluster.close().then(() => world.close()));
  tables[name] = table;
  printTable(name, table);
}
saveJson("cluster", tables);
