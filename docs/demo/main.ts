// The main job, from a list of files to merged work. Only the model is scripted, so no API key is needed.
import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { styleText } from "node:util";
import { cli } from "../../test/support/cli.ts";
import { PACKAGE, World } from "../../test/support/world.ts";
import { createProject, playModel } from "./project.ts";

const RESULTS = "../results.jsonl";
const BATCH = [
  ...["batch", "../files.txt", "--lines", "--prompt", "Replace var with const in {{line}}", "--worktree", "const"],
  ...["--verify", "node check.js", "--max-cost", "5", "--out", RESULTS],
];

const world = await World.create();
try {
  createProject(world);
  world.model.fallback = playModel;
  world.write("files.txt", world.git("ls-files", "src"));

  await show("1. Price the job from a sample", [...BATCH, "--sample", "4"]);
  await show("2. Run the rest. Each task has its own worktree, and must pass the check", BATCH);
  await show("3. Merge and test the results. One conflicts, and its subagent repairs it", [
    "apply",
    "--from",
    RESULTS,
    "--repair",
  ]);
  console.log(
    `${world.git("diff", "--shortstat").trim()}\ncurrencies.js is now: ${world.read("project/currencies.js").trim()}`,
  );
  await show("4. Write the report", ["report", RESULTS, "--html", "../report.html"]);

  const report = join(PACKAGE, ".cache/demo-report.html");
  mkdirSync(join(report, ".."), { recursive: true });
  copyFileSync(world.path("report.html"), report);
  console.log(`\n${styleText("bold", `Open ${report} in a browser.`)}`);
} finally {
  await world.close();
}

async function show(heading: string, args: string[]): Promise<void> {
  console.log(
    `\n${styleText("bold", heading)}\n${styleText("cyan", `$ ${["subagents", ...args].map((word) => (word.includes(" ") ? `'${word}'` : word)).join(" ")}`)}`,
  );
  const running = cli(world, args);
  const print = async (from: "stdout" | "stderr"): Promise<void> => {
    for await (const line of running.iterable({ from })) console.log(line);
  };
  await Promise.all([print("stdout"), print("stderr")]);
}
