// What Pi still holds once sixteen workers have come and gone, three times over.
import { setTimeout as sleep } from "node:timers/promises";
import type { Call } from "../test/support/model.ts";
import { latch } from "../test/support/steps.ts";
import { POOL_SETTINGS } from "../test/support/world.ts";
import { inArena, PROCESS, THREAD } from "./compare/contenders.ts";
import { printTable } from "./support/figures.ts";
import { treeMemoryMb } from "./support/usage.ts";

const [RUNS, ROUNDS] = [16, 3];
/** V8 keeps an ended thread's pages for about ten seconds, in case another thread wants them. */
const RETIREMENT_MS = 20_000;

const rows: (string | number)[][] = [];
for (const contender of [THREAD, PROCESS]) {
  await inArena(contender, async ({ world, start }) => {
    world.write(POOL_SETTINGS, { worker: contender.name, idleWorkerMs: 500 });
    const pi = await start();
    const figures = [treeMemoryMb(world)];
    for (let round = 0; round < ROUNDS; round++) {
      const together = latch("done");
      const script = world.model.script(together);
      const ended = pi.calls(Array<Call>(RUNS).fill(contender.launch(script.prompt, "foreground")));
      await script.request(RUNS - 1);
      if (round === 0) figures.push(treeMemoryMb(world));
      together.open();
      await ended;
      await sleep(RETIREMENT_MS);
      figures.push(treeMemoryMb(world));
    }
    rows.push([contender.name, ...figures.map(Math.round)]);
  });
}
printTable("The whole process tree, MB", [
  ["Worker", "Before", "16 runs", "Retired once", "Twice", "Three times"],
  ...rows,
]);
