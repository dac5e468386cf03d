// The main job, from a list of files to merged work. Only the model is scripted, so no API key is needed.
import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { styleText } from "node:util";
import { shortId } from "../../lib/domain/views.ts";
import { coldCli, resultsIn } from "../../test/support/cli.ts";
import { PACKAGE, World } from "../../test/support/world.ts";
import { createProject, playModel } from "./project.ts";

const RESULTS = "../results.jsonl";
const FULL_SUITE = ["--verify", "node test.js"];
const BATCH = [
  ...["batch", "../files.txt", "--lines", "--prompt", "Replace var with const in {{line}}", "--worktree", "const"],
  ...["--verify", "node lint.js {{line}}", "--max-cost", "5", "--out", RESULTS],
];

const world = await World.create();
try {
  createProject(world);
  world.model.fallback = playModel;
  world.write("files.txt", world.git("ls-files", "src"));

  await show("1. Price the job from a sample", [...BATCH, "--sample", "4"]);
  await show("2. Run the rest. Each task must turn its own file's check green. One cheats, and one asks", BATCH);
  await show("3. Merge, and run the full suite. The cheat is held back, and a subagent repairs its conflict", [
    ...["apply", "--from", RESULTS, "--repair"],
    ...FULL_SUITE,
  ]);

  const asked = resultsIn(world.read("results.jsonl")).find(({ error }) => error?.code === "NEEDS_INPUT");
  const answer = ["continue", shortId(asked?.id ?? ""), "No, so use const"];
  const output = await show("4. Answer the question", answer);
  const answered = /subagents apply (\w+)/.exec(output)?.[1] ?? "";
  await show("5. Merge that task too", ["apply", answered]);
  console.log(
    `${world.git("diff", "--shortstat").trim()}\ncurrencies.js is now: ${world.read("project/currencies.js").trim()}`,
  );
  await show("6. Write the report", ["report", RESULTS, "--html", "../report.html"]);

  const report = join(PACKAGE, ".cache/demo-report.html");
  mkdirSync(join(report, ".."), { recursive: true });
  copyFileSync(world.path("report.html"), report);
  console.log(`\n${styleText("bold", `Open ${report} in a browser.`)}`);
} finally {
  await world.close();
}

/** Prints the command and its output, and returns what it wrote to standard error. */
async function show(heading: string, args: string[]): Promise<string> {
  console.log(
    `\n${styleText("bold", heading)}\n${styleText("cyan", `$ ${["subagents", ...args].map((word) => (word.includes(" ") ? `'${word}'` : word)).join(" ")}`)}`,
  );
  const running = coldCli(world, args);
  const print = async (from: "stdout" | "stderr"): Promise<void> => {
    for await (const line of running.iterable({ from })) console.log(line);
  };
  await Promise.all([print("stdout"), print("stderr")]);
  return (await running).stderr;
}
