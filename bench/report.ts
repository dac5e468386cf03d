// How long the HTML report of a large batch takes to write and to open. Its tasks are copies of a few real ones.
import { randomUUID } from "node:crypto";
import { statSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import type { RunRecord } from "../lib/domain/record.ts";
import type { BatchResult } from "../lib/index.ts";
import { Database } from "../lib/store/database/database.ts";
import { coldCli, jsonLines, resultsIn } from "../test/support/cli.ts";
import { findChromium } from "../test/support/programs.ts";
import { bash } from "../test/support/steps.ts";
import { World } from "../test/support/world.ts";
import { printTable, rounded, spread, timed } from "./support/figures.ts";

const TASKS = 10_000;
const REAL = 10;
const REPEATS = 5;

const world = await World.create();
const scripts = Array.from({ length: REAL }, (_, n) =>
  world.model.script(bash(`seq ${50 * (n + 1)} > ${n}.txt`), "An answer. ".repeat(100)),
);
const input = jsonLines(scripts.map(({ prompt }) => ({ prompt })));
const real = resultsIn((await coldCli(world, ["batch", "-", "--worktree", "edit"], { input })).stdout);
// The report shows a run once, so each copy is stored under an ID of its own.
const { db } = await Database.open(world.path("agent/subagents/store"));
const copies = Array.from({ length: TASKS }, async (_, key) => {
  const line = real[key % REAL] as BatchResult;
  const id = randomUUID();
  const record = { ...(db.record(String(line.id)) as RunRecord), id, batch: undefined };
  await db.save({ record, request: { prompt: "An edit.", worktree: "edit" }, value: line.value });
  return { ...line, id, key, position: key + 1 };
});
world.write("out.jsonl", jsonLines(await Promise.all(copies)));
await db.close();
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
