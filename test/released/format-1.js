// What is in the stores of format 1. `node test/released/format-1.js COMMIT BUILT_RELEASE` made each.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { execa } from "execa";
import { jsonLines } from "../support/cli.ts";
import { bash, call, never } from "../support/steps.ts";
import { World } from "../support/world.ts";

/** Records hold absolute paths, and a batch is known by them. */
export const ROOT = "/tmp/pi-subagent-pool-format-1";
/** By the commit that wrote it. */
export const ARCHIVES = {
  "685132a": join(import.meta.dirname, "format-1.tar.gz"),
  "8d31e6f": join(import.meta.dirname, "format-1-8d31e6f.tar.gz"),
};
export const VERIFIED_BATCH = ["batch", "../edits.jsonl", "--out", "../edited.jsonl", "--worktree", "edit"].concat([
  "--verify",
  "test ! -e bad",
  "--verify-rounds",
  "0",
]);
export const BATCH = ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--concurrency", "1"];

async function make(commit, release) {
  const world = await World.create(ROOT);
  const { model, cwd, env } = world;
  const released = (...args) => execa("node", [join(release, "dist/cli.js"), ...args], { cwd, env, reject: false });
  const pi = await world.startPi({ extension: release, args: ["--no-session"] });
  await pi.foreground(model.scriptFor("Answer.", "An answer."), { label: "completed" });
  await pi.foreground(model.scriptFor("Count.", call("workflow_result", { n: 3 })), {
    label: "structured",
    outputSchema: { type: "object" },
  });
  await pi.foreground(model.scriptFor("Fail.", { status: 400, text: "A refusal." }), { label: "failed" });
  await pi.foreground(model.scriptFor("Edit.", bash("echo edited >> README.md"), "Edited."), {
    label: "worktree",
    worktree: "edit",
  });
  const hanging = model.scriptFor("Hang.", never);
  const id = await pi.background(hanging, { label: "stopped" });
  await hanging.request();
  await pi.call("steer", { id, message: "Unheard." });
  await pi.quit();

  // One task completes, the cap cuts the second, and the third never starts.
  model.scriptFor("Second.", call("read", { path: "README.md" }));
  world.write("tasks.jsonl", jsonLines(["First.", "Second.", "Third."].map((prompt) => ({ prompt }))));
  await released(...BATCH, "--max-cost", "0.0002");
  const files = ["agent/subagents", "project", "tasks.jsonl", "out.jsonl", "shown.json"];
  if (commit !== "685132a") {
    // Both tasks start from uncommitted work, and one fails its verify command.
    world.write("project/notes.txt", "uncommitted\n");
    const edits = ["good", "bad"].map((key) => model.scriptFor(`Make ${key}.`, bash(`cp notes.txt ${key}`), "Made."));
    world.write("edits.jsonl", jsonLines(edits.map(({ prompt }) => ({ prompt }))));
    await released(...VERIFIED_BATCH);
    files.push("edits.jsonl", "edited.jsonl");
  }
  const shown = [];
  for (const { id } of JSON.parse((await released("list", "--json")).stdout))
    shown.push(JSON.parse((await released("show", id, "--json")).stdout));
  world.write("shown.json", shown);
  execFileSync("tar", [
    "--exclude=*.sample",
    "--exclude=lock.mdb",
    "--numeric-owner",
    "-czf",
    ARCHIVES[commit],
    "-C",
    ROOT,
    ...files,
  ]);
  await world.close();
}

if (process.argv[1] === import.meta.filename) await make(process.argv[2], process.argv[3]);
