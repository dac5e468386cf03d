// How long the commands take that a model waits for in its shell, beside a Node that does nothing.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { coldCli, jsonLines, resultsIn } from "../test/support/cli.ts";
import { bash } from "../test/support/steps.ts";
import { PACKAGE, World } from "../test/support/world.ts";
import { median, printTable, rounded, spread, timed } from "./support/figures.ts";

const RUNS = 20;
const REPEATS = 11;

const world = await World.create();
const tasks = Array.from({ length: RUNS }, () => ({ prompt: world.model.script(bash("echo a > a"), "done").prompt }));
const results = world.path("results.jsonl");
await coldCli(world, ["batch", "-", "--worktree", "work", "--out", results], { input: jsonLines(tasks) });
const [first, second] = resultsIn(world.read(results));
const own = (...args: string[]): string[] => [join(PACKAGE, "dist/cli.js"), ...args];
const id = String(first?.id).slice(0, 8);
const commands = {
  "node -e 0": ["-e", "0"],
  list: own("list"),
  show: own("show", id),
  wait: own("wait", id),
  diff: own("diff", id),
  stop: own("stop", id),
  report: own("report", results),
  prune: own("prune", "--keep", `${RUNS}`),
  apply: own("apply", id),
  "undo of an apply": own("undo", id),
  discard: own("discard", String(second?.id)),
  "undo of a discard": own("undo", String(second?.id)),
};

const times = Object.keys(commands).map((): number[] => []);
for (let round = 0; round < REPEATS; round++) {
  for (const [at, args] of Object.values(commands).entries()) {
    const run = async (): Promise<void> => {
      const { status, stderr } = spawnSync(process.execPath, args, { cwd: world.cwd, env: world.env });
      if (status !== 0) throw new Error(String(stderr));
    };
    times[at]?.push(await timed(run));
  }
}
printTable(`With ${RUNS} stored runs`, [
  ["Command", "ms", "÷ node -e 0"],
  ...Object.keys(commands).map((name, at) => [
    name,
    spread(times[at] ?? []),
    rounded(median(times[at] ?? []) / median(times[0] ?? [])),
  ]),
]);
await world.close();
