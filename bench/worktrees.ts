// Sixteen simultaneous worktree runs in a repository of 20,000 files, beside sixteen plain adds and removes.
import { execa } from "execa";
import type { Call } from "../test/support/model.ts";
import { call } from "../test/support/steps.ts";
import { SETTINGS, World } from "../test/support/world.ts";
import { median, printTable, rounded, spread, timed } from "./support/figures.ts";

const [FILES, RUNS, REPEATS] = [20_000, 16, 3];

const world = await World.create();
for (let n = 0; n < FILES; n++)
  world.write(`project/src/${n % 400}/${n}.js`, `export const value = ${n};\n`.repeat(20));
world.git("config", "gc.auto", "0");
world.commit();
world.git("gc", "--quiet");
world.write("project/README.md", "An uncommitted edit, so that each run needs a snapshot.\n");
world.write(SETTINGS, { concurrency: RUNS });
const pi = await world.startPi();

async function plainGit(): Promise<void> {
  // Plain git needs a second try when simultaneous commands trip over each other's files.
  const git = (...args: string[]): Promise<unknown> =>
    execa("git", args, { cwd: world.cwd }).catch(() => execa("git", args, { cwd: world.cwd }));
  await Promise.all(
    Array.from({ length: RUNS }, async (_, n) => {
      await git("worktree", "add", "--detach", world.path(`plain-${n}`));
      await git("worktree", "remove", world.path(`plain-${n}`));
    }),
  );
}

async function subagents(): Promise<void> {
  const { prompt } = world.model.script(call("write", { path: "new.txt", content: "new" }), "done");
  const results = await pi.calls(
    Array<Call>(RUNS).fill(["subagents_run", { prompt, worktree: "bench", mode: "foreground" }]),
  );
  for (const { text } of results) if (JSON.parse(text).changes?.files.join() !== "new.txt") throw new Error(text);
}

const [plain, ours]: [number[], number[]] = [[], []];
const contenders = [
  { work: plainGit, times: plain },
  { work: subagents, times: ours },
];
for (let repeat = 0; repeat < REPEATS; repeat++) {
  // Each leaves the disk busy for the next, so they take turns to go first, and start with nothing left to write.
  for (const { work, times } of repeat % 2 ? contenders.toReversed() : contenders) {
    await execa("sync");
    times.push((await timed(work)) / 1000);
  }
}
printTable("Seconds. Each subagent writes a file, which is saved as a branch and a patch. The first repeat is cold.", [
  ["Plain git", "Subagents", "Ratio"],
  [spread(plain), spread(ours), rounded(median(ours) / median(plain))],
]);
await world.close();
