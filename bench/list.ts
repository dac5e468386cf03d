// `subagents list --limit 50`, from the command's start to its exit, in a small store and a large one.
import { coldCli } from "../test/support/cli.ts";
import { World } from "../test/support/world.ts";
import { printTable, rounded, saveJson, spread, timed } from "./support/figures.ts";
import { fillStore } from "./support/history.ts";

const NEWEST = 50;
const REPEATS = 9;

async function listMs(world: World): Promise<number> {
  const listing = coldCli(world, ["list", "--limit", `${NEWEST}`, "--json"]);
  const ms = await timed(() => listing);
  const { stdout, stderr } = await listing;
  if (!stdout || JSON.parse(stdout).length !== NEWEST) throw new Error(`It did not list ${NEWEST} runs. ${stderr}`);
  return ms;
}

const cases: { count: number; world: World; firstMs: number; times: number[] }[] = [];
for (const count of [500, 50_000]) {
  const world = await World.create();
  await fillStore(world, count);
  // A store's first listing also looks for folders to import, once in its life.
  cases.push({ count, world, firstMs: await listMs(world), times: [] });
}
for (let repeat = 0; repeat < REPEATS; repeat++) for (const { world, times } of cases) times.push(await listMs(world));

const head = ["Runs in the store", `The newest ${NEWEST}, ms`, "The store's first listing, ms"];
const rows = cases.map(({ count, times, firstMs }) => [count, spread(times), rounded(firstMs)]);
printTable("subagents list", [head, ...rows]);
saveJson("list", { head, rows });
await Promise.all(cases.map(({ world }) => world.close()));
