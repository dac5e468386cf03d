// What the widget costs with 16 streaming runs, and how soon the picker opens with 10,000 records. It needs tmux.
import { setTimeout as sleep } from "node:timers/promises";
import type { Call } from "../test/support/model.ts";
import { eventually, processesOf } from "../test/support/processes.ts";
import { Terminal } from "../test/support/terminal.ts";
import { SETTINGS, World } from "../test/support/world.ts";
import { median, printTable, rounded, spread, timed } from "./support/figures.ts";
import { fillStore } from "./support/history.ts";
import { cpuMs } from "./support/usage.ts";

const [RUNS, REPEATS, WINDOW_MS, RECORDS] = [16, 3, 8000, 10_000];
const SESSION = crypto.randomUUID();

async function inTerminal<T>(
  prepare: (world: World) => unknown,
  work: (terminal: Terminal, world: World) => Promise<T>,
): Promise<T> {
  const world = await World.create();
  await prepare(world);
  const terminal = new Terminal(world, { args: ["--session-id", SESSION] });
  try {
    await terminal.sees("main");
    return await work(terminal, world);
  } finally {
    terminal.close();
    await eventually(() => processesOf(world).length === 0);
    await world.close();
  }
}

/** The share of a core that Pi's own thread uses, which is where all drawing happens. */
function cpuPercent(backgroundWidget: boolean): Promise<number> {
  return inTerminal(
    (world) => world.write(SETTINGS, { concurrency: RUNS, backgroundWidget }),
    async (terminal, { model }) => {
      const child = model.script({ text: Array(10_000).fill("word "), paceMs: 20 });
      await terminal.submit(
        model.script({ calls: Array<Call>(RUNS).fill(["subagents_run", { prompt: child.prompt }]) }).prompt,
      );
      await child.request(RUNS - 1);
      await sleep(2000);
      const { pid } = terminal;
      const before = cpuMs(pid, pid);
      await sleep(WINDOW_MS);
      return ((cpuMs(pid, pid) - before) / WINDOW_MS) * 100;
    },
  );
}

function pickerMs(records: number): Promise<number[]> {
  return inTerminal(
    (world) => fillStore(world, records, SESSION),
    async (terminal) => {
      const times: number[] = [];
      for (let opening = 0; opening < 6; opening++) {
        await terminal.submit("/subagents");
        times.push(await timed(() => terminal.sees("→ ✓ old run")));
        await terminal.sees(`1/${records}`);
        terminal.press("Escape");
        await terminal.sees((screen) => !screen.includes("old run"));
      }
      return times;
    },
  );
}

const [shown, hidden]: [number[], number[]] = [[], []];
for (let repeat = 0; repeat < REPEATS; repeat++) {
  shown.push(await cpuPercent(true));
  hidden.push(await cpuPercent(false));
}
printTable("Pi's thread, % of a core, while 16 runs stream 50 chunks a second each", [
  ["With the widget", "Without", "The widget"],
  [spread(shown), spread(hidden), rounded(median(shown) - median(hidden))],
]);
const rows: (string | number)[][] = [];
for (const records of [1, RECORDS]) {
  const [first = 0, ...later] = await pickerMs(records);
  rows.push([records, rounded(first), spread(later)]);
}
printTable("From Enter to the picker's rows, ms", [["Records", "First time, which loads the store", "Later"], ...rows]);
