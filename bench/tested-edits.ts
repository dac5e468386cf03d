// A batch of tested edits in a project with dependencies, beside a script that does the same with git and cp.
import { statfsSync, symlinkSync } from "node:fs";
import { execa } from "execa";
import pLimit from "p-limit";
import { coldCli, jsonLines } from "../test/support/cli.ts";
import { bash } from "../test/support/steps.ts";
import { World } from "../test/support/world.ts";
import { median, printTable, rounded, spread, timed } from "./support/figures.ts";

const [TASKS, CONCURRENCY, TRACKED, INSTALLED, REPEATS] = [48, 4, 5000, 20_000, 3];
const VERIFY = "node check.js";

interface Contender {
  name: string;
  work(): Promise<void>;
  seconds: number[];
  megabytes: number[];
}

const world = await World.create();
for (let n = 0; n < TRACKED; n++) world.write(`project/src/${Math.floor(n / 100)}/${n}.js`, `// ${n}\n`.repeat(200));
world.write("project/packages/till/index.js", "module.exports = 3;\n");
world.write("project/check.js", 'require("p0/0.js");\nrequire("assert").equal(require("till"), 3);\n');
world.write("project/.gitignore", "node_modules/\n");
world.git("config", "gc.auto", "0");
world.commit();
for (let n = 0; n < INSTALLED; n++)
  world.write(`project/node_modules/p${Math.floor(n / 20)}/${n}.js`, `// ${n}\n`.repeat(400));
symlinkSync("../packages/till", world.path("project/node_modules/till"));
const edits = Array.from({ length: TASKS }, (_, n) => `echo edited >> src/0/${n}.js`);

async function batch(): Promise<void> {
  const input = jsonLines(edits.map((edit) => ({ prompt: world.model.script(bash(edit), "done").prompt })));
  const flags = ["--worktree", "edit", "--verify", VERIFY, "--concurrency", `${CONCURRENCY}`, "--fresh"];
  const { exitCode, stderr } = await coldCli(world, ["batch", "-", ...flags], { input });
  if (exitCode !== 0) throw new Error(stderr);
}

async function script(): Promise<void> {
  await pLimit(CONCURRENCY).map(edits, (edit, n) => {
    const tree = `../plain-${n}`;
    const steps = [
      `flock .git git worktree add -q --detach --no-checkout ${tree} && cd ${tree} && git reset -q --hard`,
      `cp -a ../project/node_modules . && ${edit} && ${VERIFY} && git diff > ../${n}.patch && rm -rf ${tree}`,
    ];
    return execa("sh", ["-c", steps.join(" && ")], { cwd: world.cwd, env: world.env });
  });
  world.git("worktree", "prune");
}

/** The most that the file system's free space fell while the work went on. */
async function peakDiskMb(work: () => Promise<unknown>): Promise<number> {
  const free = (): number => {
    const { bfree, bsize } = statfsSync(world.root);
    return (bfree * bsize) / 2 ** 20;
  };
  const before = free();
  let least = before;
  const sampler = setInterval(() => {
    least = Math.min(least, free());
  }, 100);
  await work().finally(() => clearInterval(sampler));
  return before - least;
}

const plain: Contender = { name: "git worktree add and cp -a", work: script, seconds: [], megabytes: [] };
const ours: Contender = { name: "subagents batch", work: batch, seconds: [], megabytes: [] };
const contenders = [plain, ours];
for (let repeat = 0; repeat < REPEATS; repeat++) {
  // Each leaves the disk busy for the next, so they take turns to go first, and start with nothing left to write.
  for (const { work, seconds, megabytes } of repeat % 2 ? contenders.toReversed() : contenders) {
    await execa("sync");
    megabytes.push(await peakDiskMb(async () => seconds.push((await timed(work)) / 1000)));
  }
}
printTable(`${TASKS} tested edits, ${CONCURRENCY} at once, with no settings.`, [
  ["", "Seconds", "Peak disk use in MB"],
  ...contenders.map(({ name, seconds, megabytes }) => [name, spread(seconds), spread(megabytes)]),
  [
    "Ratio",
    rounded(median(ours.seconds) / median(plain.seconds)),
    rounded(median(ours.megabytes) / median(plain.megabytes)),
  ],
]);
await world.close();
