// What 50,000 old records cost, beside one.
import { World } from "../test/support/world.ts";
import { printTable, spread, timed } from "./support/figures.ts";
import { fillStore } from "./support/history.ts";

const REPEATS = 7;
const MEASURES = ["Pi's start", "First inspect by ID", "Inspect by ID", "First launch", "Warm launch", "List all"];

const cases = await Promise.all(
  [1, 50_000].map(async (count) => {
    const world = await World.create();
    return { count, world, id: await fillStore(world, count), times: MEASURES.map((): number[] => []) };
  }),
);
for (let repeat = 0; repeat < REPEATS; repeat++) {
  for (const { world, id, times } of cases) {
    const starting = world.startPi();
    times[0]?.push(await timed(() => starting));
    const pi = await starting;
    const inspect = (): Promise<unknown> => pi.inspect(id);
    const launch = (): Promise<unknown> => pi.foreground({ prompt: "x" });
    for (const [at, work] of [inspect, inspect, launch, launch, () => pi.call("inspect", {})].entries())
      times[at + 1]?.push(await timed(work));
    await pi.quit();
  }
}
printTable("Milliseconds, each call with its whole turn in Pi", [
  ["Old records", ...cases.map(({ count }) => count)],
  ...MEASURES.map((measure, at) => [measure, ...cases.map(({ times }) => spread(times[at] ?? []))]),
]);
await Promise.all(cases.map(({ world }) => world.close()));
