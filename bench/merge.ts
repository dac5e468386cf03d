// Applies 200 tasks, of which some break the merged result and some conflict, and counts the runs of the verify command.
import { cli, jsonLines } from "../test/support/cli.ts";
import { bash } from "../test/support/steps.ts";
import { World } from "../test/support/world.ts";
import { printTable, rounded, timed } from "./support/figures.ts";

const [TASKS, BREAKERS, CONFLICTS] = [200, 5, 20];
const VERIFY = 'echo >> "$HOME/tests"; ! cat uses/* | grep -vxFf names';

/** The first task renames what each breaker uses. Each conflicting task edits the same line as the task before it. */
function stepsOf(n: number): string[] {
  if (n === 0) return ["echo sum > names; echo sum > uses/first"];
  if (n % (TASKS / BREAKERS) === 15) return [`cat names > uses/${n}`, `cat names > uses/${n}`];
  const pair = Math.floor(n / (TASKS / CONFLICTS));
  const isPaired = [8, 9].includes(n % (TASKS / CONFLICTS));
  return isPaired ? [`echo ${n} > limits/${pair}`, `echo ${n} > limits/${pair}`] : [`echo edited >> src/${n}.js`];
}

const world = await World.create();
for (let n = 0; n < 2000; n++) world.write(`project/src/${n}.js`, `// ${n}\n`.repeat(200));
for (let n = 0; n < CONFLICTS; n++) world.write(`project/limits/${n}`, "0\n");
for (const path of ["names", "uses/first"]) world.write(`project/${path}`, "total\n");
world.commit();
const scripts = Array.from({ length: TASKS }, (_, n) =>
  world.model.script(...stepsOf(n).flatMap((step) => [bash(step), "done"])),
);
const input = jsonLines(scripts.map(({ prompt }) => ({ prompt })));
const batch = await cli(world, ["batch", "-", "--worktree", "edit", "--verify", VERIFY, "--out", "../out.jsonl"], {
  input,
});
if (batch.exitCode !== 0) throw new Error(batch.stderr);

const rows: string[][] = [];
for (const command of ["apply", "apply --repair", "undo", "apply"]) {
  world.write("tests", "");
  let totals = "";
  const ms = await timed(async () => {
    totals = (await cli(world, [...command.split(" "), "--from", "../out.jsonl"])).stdout.split("\n").at(-1) as string;
  });
  rows.push([`\`${command}\``, totals, `${rounded(ms / 1000)} s`, `${world.read("tests").length}`]);
}
printTable(`${TASKS} tasks, ${BREAKERS} breakers, ${CONFLICTS} conflicts`, [
  ["Command", "Outcome", "Time", "Runs of the verify command"],
  ...rows,
]);
await world.close();
