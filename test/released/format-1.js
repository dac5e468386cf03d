// What is in the stores of format 1. `node test/released/format-1.js COMMIT BUILT_RELEASE` made each.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { execa } from "execa";
import { jsonLines, resultsIn } from "../support/cli.ts";
import { bash, call, never } from "../support/steps.ts";
import { World } from "../support/world.ts";

/** Records hold absolute paths, and a batch is known by them. */
export const ROOT = "/tmp/pi-subagent-pool-format-1";
/** By the commit that wrote it. */
export const ARCHIVES = {
  "685132a": join(import.meta.dirname, "format-1.tar.gz"),
  "8d31e6f": join(import.meta.dirname, "format-1-8d31e6f.tar.gz"),
};
/** Runs whose changes the release applied, committed or discarded. */
export const CHANGES_ARCHIVE = join(import.meta.dirname, "format-1-503b26f.tar.gz");
export const READING_BATCH = ["batch", "../reading.jsonl", "--out", "../read.jsonl"];
export const VERIFIED_BATCH = ["batch", "../edits.jsonl", "--out", "../edited.jsonl", "--worktree", "edit"].concat([
  "--verify",
  "test ! -e bad",
  "--verify-rounds",
  "0",
]);
export const BATCH = ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--concurrency", "1"];

/** The text of each file in a checkout, and whether it is executable. */
export function filesIn(root) {
  const paths = readdirSync(root, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(root, join(entry.parentPath, entry.name)))
    .filter((path) => !path.startsWith(".git/"));
  const describe = (file) => ({ text: readFileSync(file, "utf8"), isExecutable: !!(statSync(file).mode & 0o100) });
  return Object.fromEntries(paths.map((path) => [path, describe(join(root, path))]));
}

/** A world at `ROOT` with the archive's store and checkouts. */
export async function extract(archive) {
  rmSync(ROOT, { recursive: true, force: true });
  const world = await World.create(ROOT);
  world.remove("project");
  execFileSync("tar", ["--no-same-owner", "-xzf", archive, "-C", ROOT]);
  return world;
}

function commandOf(release, options) {
  return (...args) => execa("node", [join(release, "dist/cli.js"), ...args], { extendEnv: false, ...options });
}

async function makeRuns(commit, release) {
  const world = await World.create(ROOT);
  const { model, cwd, env } = world;
  const released = commandOf(release, { cwd, env, reject: false });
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
  const files = ["agent/subagents", "project", "tasks.jsonl", "out.jsonl"];
  if (commit !== "685132a") {
    // Both tasks start from uncommitted work, and one fails its verify command.
    world.write("project/notes.txt", "uncommitted\n");
    const edits = ["good", "bad"].map((key) => model.scriptFor(`Make ${key}.`, bash(`cp notes.txt ${key}`), "Made."));
    world.write("edits.jsonl", jsonLines(edits.map(({ prompt }) => ({ prompt }))));
    await released(...VERIFIED_BATCH);
    files.push("edits.jsonl", "edited.jsonl");
  }
  await pack(world, released, ARCHIVES[commit], files);
}

/** Each run's label is its task's key. `before.json` has the checkout's files before each apply. */
async function makeChanges(release) {
  const world = await World.create(ROOT);
  const { model, cwd, env } = world;
  const released = commandOf(release, { cwd, env });
  const before = {};
  /** A task is a list of commands: its own, and then one for a repair or a continuation. */
  const batch = async (name, tasks, command = released) => {
    const lines = Object.entries(tasks).map(([key, commands]) => {
      const { prompt } = model.scriptFor(`Do ${key}.`, ...commands.flatMap((text) => [bash(text), "Done."]));
      return { key, label: key, prompt, worktree: "edit" };
    });
    world.write(`${name}-tasks.jsonl`, jsonLines(lines));
    await command("batch", `../${name}-tasks.jsonl`, "--out", `../${name}.jsonl`, "--verify", "test ! -e bad");
    return Object.fromEntries(resultsIn(world.read(`${name}.jsonl`)).map(({ key, id }) => [key, id]));
  };
  const apply = async (name, ...args) => {
    before[name] = filesIn(cwd);
    await released("apply", ...args);
  };

  // Pi's own system prompt names the folder that Pi is installed in.
  world.write("agent/SYSTEM.md", "Be brief.\n");
  const initial = { "CHANGELOG.md": "# Changes\n\n", "guide.md": "A guide.\n", limit: "10\n", old: "Old.\n" };
  for (const [path, text] of Object.entries(initial)) world.write(`project/${path}`, text);
  world.commit();
  for (const clone of ["clone", "killed"]) world.git("clone", "--quiet", ".", `../${clone}`);
  world.git("config", "user.name", "Sample");
  world.git("config", "user.email", "sample@example.invalid");

  const { prompt } = model.scriptFor("Read the guide.", call("read", { path: "guide.md" }), "Read.");
  world.write("reading.jsonl", jsonLines([{ label: "reading", prompt }]));
  await released(...READING_BATCH);

  const ids = await batch("single", {
    plain: ["echo More. >> guide.md; rm old; mkdir bin; echo true > bin/run; chmod +x bin/run"],
    first: ["echo first >> README.md", "echo second >> README.md"],
    into: ["echo into >> README.md; echo into > into"],
    discarded: ["echo discarded > discarded"],
    unapplied: ["echo unapplied > unapplied"],
  });
  await batch("joined", {
    "joined-1": ["echo '- One' >> CHANGELOG.md"],
    "joined-2": ["echo '- Two' >> CHANGELOG.md; echo two > two"],
    "joined-3": ["echo '- Three' >> CHANGELOG.md"],
  });
  await batch("conflicting", { winner: ["echo 20 > limit"], repaired: ["echo 30 > limit", "echo 50 > limit"] });
  await batch("committed", { "committed-1": ["echo 1 > committed-1"], "committed-2": ["echo 2 > committed-2"] });
  const continuation = JSON.parse((await released("continue", ids.first, "Add another line.", "--json")).stdout);

  await released("apply", "--from", "../committed.jsonl", "--branch", "done");
  await released("discard", ids.discarded);
  before.into = filesIn(world.path("clone"));
  await released("apply", ids.into, "--into", "../clone");
  await apply("plain", ids.plain);
  world.write("project/CHANGELOG.md", "# Changes\n\n- Mine\n");
  await apply("joined", "--from", "../joined.jsonl");
  await apply("conflicting", "--from", "../conflicting.jsonl", "--repair");
  await apply("continuation", continuation.id);

  // The kill comes after the changelog is written, and before the other files are.
  const inKilled = { cwd: world.path("killed"), env };
  const tasks = {
    "killed-1": ["echo '- One' >> CHANGELOG.md; echo one >> guide.md"],
    "killed-2": ["echo '- Two' >> CHANGELOG.md; echo two > two"],
  };
  await batch("killed", tasks, commandOf(release, inKilled));
  before.killed = filesIn(inKilled.cwd);
  // NODE_OPTIONS would also kill the helper process that prepares the worktree for the verify command.
  const killer = `--import=${join(import.meta.dirname, "../fixtures/kill-at-step.js")}`;
  const { signal } = await execa("node", [killer, join(release, "dist/cli.js"), "apply", "--from", "../killed.jsonl"], {
    cwd: inKilled.cwd,
    env: { ...env, KILL_AT_STEP: "1" },
    extendEnv: false,
    reject: false,
  });
  if (signal !== "SIGKILL") throw new Error("The apply ended before it was killed");

  // The lock names its machine, and no other could prove that its owner is dead.
  world.remove("killed/.git/subagent-apply");

  world.write("before.json", before);
  const results = ["reading", "read", "joined", "conflicting", "committed", "killed"].map((name) => `${name}.jsonl`);
  const files = ["agent/subagents", "agent/SYSTEM.md", "project", "clone", "killed", "before.json", ...results];
  await pack(world, released, CHANGES_ARCHIVE, files);
}

/** Adds `shown.json`, which has every run as the release showed it. */
async function pack(world, released, archive, files) {
  const shown = [];
  for (const { id } of JSON.parse((await released("list", "--json")).stdout))
    shown.push(JSON.parse((await released("show", id, "--json")).stdout));
  world.write("shown.json", shown);
  blankOwners(world.path("agent/subagents/store/data.mdb"));
  execFileSync("tar", [
    "--exclude=*.sample",
    "--exclude=lock.mdb",
    "--exclude=worktrees/pool-*",
    "--numeric-owner",
    "-czf",
    archive,
    "-C",
    ROOT,
    "shown.json",
    ...files,
  ]);
  await world.close();
}

/** LMDB's free pages still hold earlier owners, which name the machine. The blanks keep the file's layout. */
function blankOwners(file) {
  const names = /(?<="(?:host|machine|boot)":")[\w.-]+/g;
  const blanked = readFileSync(file, "latin1").replace(names, (name) => "0".repeat(name.length));
  writeFileSync(file, blanked, "latin1");
}

if (process.argv[1] === import.meta.filename) {
  const [commit, release] = process.argv.slice(2);
  await (commit === "503b26f" ? makeChanges(release) : makeRuns(commit, release));
}
