// How long the HTML report of a large batch takes to write and to open. Its tasks are copies of a few real ones.
import { statSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { coldCli, jsonLines, resultsIn } from "../test/support/cli.ts";
import { findChromium } from "../test/support/programs.ts";
import { bash } from "../test/support/steps.ts";
import { World } from "../test/support/world.ts";
import { printTable, rounded, spread, timed } from "./support/figures.ts";

const [TASKS, REAL, REPEATS] = [10_000, 10, 5];

const world = await World.create();
const scripts = Array.from({ length: REAL }, (_, n) =>
  world.model.script(bash(`seq ${50 * (n + 1)} > ${n}.txt`), "An answer. ".repeat(100)),
);
const input = jsonLines(scripts.map(({ prompt }) => ({ prompt })));
const real = resultsIn((await coldCli(world, ["batch", "-", "--worktree", "edit"], { input })).stdout);
world.write(
  "out.jsonl",
  jsonLines(Array.from({ length: TASKS }, (_, key) => ({ ...real[key % REAL], key, position: key + 1 }))),
);
const writeMs = await timed(() => coldCli(world, ["report", "../out.jsonl", "--html", "../report.html"]));

const browser = await chromium.launch({ executablePath: await findChromium() });
const openMs: number[] = [];
while (openMs.length < REPEATS) {
  const page = await browser.newPage();
  const drawn = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))";
  openMs.push(
    await timed(() => page.goto(pathToFileURL(world.path("report.html")).href).then(() => page.evaluate(drawn))),
  );
  await page.close();
}
const megabytes = statSync(world.path("report.html")).size / 1e6;
printTable(`${TASKS} tasks`, [
  ["Size, MB", "Writing, s", "Opening until drawn, ms"],
  [rounded(megabytes), rounded(writeMs / 1000), spread(openMs)],
]);
await Promise.all([browser.close(), world.close()]);
