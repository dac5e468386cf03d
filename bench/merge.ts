// Measures what an apply costs when some tasks break the merged result. Give `times` or `growth` to run only that part.
import { existsSync } from "node:fs";
import { coldCli, jsonLines } from "../test/support/cli.ts";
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

/** Times an apply, its repairs and its undo, with tasks that conflict and tasks that break the result. */
async function measureTimes(): Promise<void> {
  const world = await World.create();
  for (let n = 0; n < 2000; n++) world.write(`project/src/${n}.js`, `// ${n}\n`.repeat(200));
  for (let n = 0; n < CONFLICTS; n++) world.write(`project/limits/${n}`, "0\n");
  for (const path of ["names", "uses/first"]) world.write(`project/${path}`, "total\n");
  world.commit();
  const scripts = Array.from({ length: TASKS }, (_, n) =>
    world.model.script(...stepsOf(n).flatMap((step) => [bash(step), "done"])),
  );
  const input = jsonLines(scripts.map(({ prompt }) => ({ prompt })));
  const batch = await coldCli(
    world,
    ["batch", "-", "--worktree", "edit", "--verify", VERIFY, "--out", "../out.jsonl"],
    {
      input,
    },
  );
  if (batch.exitCode !== 0) throw new Error(batch.stderr);

  const rows: string[][] = [];
  for (const command of ["apply", "apply --repair", "undo", "apply"]) {
    world.write("tests", "");
    let totals = "";
    const ms = await timed(async () => {
      totals = (await coldCli(world, [...command.split(" "), "--from", "../out.jsonl"])).stdout
        .split("\n")
        .at(-1) as string;
    });
    rows.push([`\`${command}\``, totals, `${rounded(ms / 1000)} s`, `${world.read("tests").length}`]);
  }
  printTable(`${TASKS} tasks, ${BREAKERS} breakers, ${CONFLICTS} conflicts`, [
    ["Command", "Outcome", "Time", "Runs of the verify command"],
    ...rows,
  ]);
  await world.close();
}

/** Applies runs that all add to one changelog, of which one in `period` is at fault, and counts what that executes. */
async function countCommands(runs: number, period: number): Promise<{ git: number; merges: number; tests: number }> {
  const world = await World.create();
  world.write("project/CHANGES.md", "# Changes\n");
  world.commit();
  const files = Array.from({ length: runs }, (_, n) =>
    n % period === Math.floor(period / 2) ? `bad${n}` : `good${n}`,
  );
  const scripts = files.map((file) =>
    world.model.script(bash(`echo '- ${file}' >> CHANGES.md; touch ${file}`), "done"),
  );
  const input = jsonLines(scripts.map(({ prompt }) => ({ prompt })));
  const batch = await coldCli(world, ["batch", "-", "--worktree", "edit", "--out", "../out.jsonl"], { input });
  if (batch.exitCode !== 0) throw new Error(batch.stderr);

  const verify = 'echo >> "$HOME/tests"; ! ls | grep -q bad';
  const env = { ...world.env, GIT_TRACE: world.path("trace") };
  const apply = await coldCli(world, ["apply", "--from", "../out.jsonl", "--verify", verify], { env });
  const wrong = files.filter((file) => existsSync(world.path("project", file)) !== file.startsWith("good"));
  if (wrong.length > 0) throw new Error(`Apply was wrong about ${wrong.join(", ")}:\n${apply.stdout}\n${apply.stderr}`);

  const commands = world.read("trace").match(/(?<=built-in: git )\S+/g) ?? [];
  const merges = commands.filter((command) => command === "merge-tree").length;
  const tests = world.read("tests").length;
  await world.close();
  return { git: commands.length, merges, tests };
}

async function measureGrowth(): Promise<void> {
  const few = await countCommands(20, 10);
  const many = await countCommands(200, 10);
  const faulty = await countCommands(24, 3);
  printTable("Runs that share a changelog", [
    ["Runs", "At fault", "Git commands", "Of those, `merge-tree`", "Executions of the verify command"],
    [20, 2, few.git, few.merges, few.tests],
    [200, 20, many.git, many.merges, many.tests],
    [24, 8, faulty.git, faulty.merges, faulty.tests],
  ]);
  console.log(`\nTen times the runs take ${rounded(many.git / few.git)} times the git commands. The target is 15.`);
  console.log(`With a third at fault, a run takes ${rounded(faulty.merges / 24)} merge-trees. The target is 3.`);
}

const [only] = process.argv.slice(2);
if (only !== "growth") await measureTimes();
if (only !== "times") await measureGrowth();
