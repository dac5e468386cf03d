import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { eventually } from "../support/processes.ts";
import { bash, call, echoTool, inOrder, latch, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const BATCH = ["batch", "../tasks.jsonl", "--out", "../out.jsonl"];
const read = (path) => call("read", { path });

/** Returns the function that runs the batch, and resolves to the keys of the tasks that it paid for. */
function batchOf(world, plays) {
  const tasks = Object.entries(plays).map(([key, [step, options]]) => ({
    key,
    options,
    script: world.model.script(step, echoTool),
  }));
  world.write(
    "tasks.jsonl",
    jsonLines(tasks.map(({ key, options, script }) => ({ key, prompt: script.prompt, ...options }))),
  );
  return async () => {
    for (const { script } of tasks) script.requests.length = 0;
    const { stderr } = await cli(world, BATCH);
    return { stderr, paid: tasks.filter(({ script }) => script.requests.length > 0).map(({ key }) => key) };
  };
}

describe("a stored answer", () => {
  it(
    "is made again if a file that its task read has changed, unless the task changed files",
    inWorld(async (world) => {
      for (const name of ["a", "b"]) world.write(`project/src/${name}.txt`, `old ${name}\n`);
      world.commit();
      const batch = batchOf(world, {
        read: [read("src/a.txt")],
        cat: [bash("cd src && cat 'a.txt' | head -1 | tee $HOME/scratch")],
        pattern: [bash("wc src/*.txt")],
        grep: [bash("grep -rn 'old a' src")],
        worktree: [read("src/a.txt"), { worktree: "look" }],
        missing: [read("src/c.txt")],
        output: [bash("cat ../out.jsonl")],
        other: [read("src/b.txt")],
        appends: [bash("cat src/a.txt >> log.txt")],
        edits: [bash("cp src/a.txt copy.txt"), { worktree: "edit" }],
      });
      await batch();
      world.write("project/src/a.txt", "old a\n");
      expect((await batch()).paid).to.eql([]);
      world.write("project/src/a.txt", "new a\n");
      world.write("project/src/c.txt", "new c\n");
      const { paid, stderr } = await batch();
      expect(paid).to.eql(["read", "cat", "pattern", "grep", "worktree", "missing"]);
      expect(stderr).to.contain("6 tasks run again, since files that they read changed: src/a.txt, src/c.txt.");
      expect(resultsIn(world.read("out.jsonl")).find(({ key }) => key === "read").value).to.equal("new a\n");
    }),
  );

  it(
    "stands after changes that we applied, and not after the user's on top of them",
    inWorld(async (world, model) => {
      const batch = batchOf(world, { find: [read("README.md")] });
      await batch();
      for (const fix of ["one", "two"]) {
        const { prompt } = model.script(bash(`echo ${fix} >> README.md`), "done");
        await cli(world, [
          "apply",
          JSON.parse((await cli(world, ["run", prompt, "--worktree", "fix", "--json"])).stdout).id,
        ]);
      }
      expect([world.read("project/README.md"), (await batch()).paid]).to.eql(["A sample project.\none\ntwo\n", []]);
      world.write("project/README.md", "The user's.\n");
      expect((await batch()).paid).to.eql(["find"]);
    }),
  );

  it(
    "has passed the verify command that its batch began with, even if the settings have lost it since",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { verify: "false", verifyRounds: 0 });
      const step = latch("done");
      const scripts = [model.script(step), model.script("done")];
      world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
      const batch = cli(world, [...BATCH, "--concurrency", "1"]);
      await scripts[0].request();
      world.write(POOL_SETTINGS, { verifyRounds: 0 });
      step.open();
      await batch;
      expect(resultsIn(world.read("out.jsonl")).map(({ error }) => error?.code)).to.eql([
        "VERIFY_FAILED",
        "VERIFY_FAILED",
      ]);
    }),
  );
});

describe("an unfinished stage's results", () => {
  for (const settled of [0, 1]) {
    it(
      `are refused with the command that finishes it, when it has ${settled}`,
      inWorld(async (world, model) => {
        const scripts = [0, 1].map((n) => model.script(n === settled ? inOrder(never, "late") : "early"));
        world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
        const first = cli(world, [...BATCH, "--concurrency", "1", "--fresh", "--label", "it's"]);
        await scripts[settled].request();
        await eventually(() => world.read("out.jsonl").split("\n").length > settled);
        first.kill("SIGKILL");
        await first;

        const next = (...flags) => cli(world, ["batch", "../out.jsonl", "--prompt", "Sum up {{value}}", ...flags]);
        const { exitCode, stderr } = await next();
        expect(exitCode).to.equal(2);
        expect(stderr).to.contain(`subagents ${BATCH.join(" ")} --concurrency 1 --label 'it'\\''s'\n`);
        expect((await next("--partial")).exitCode).to.equal(0);
        await cli(world, BATCH);
        expect(resultsIn((await next()).stdout)).to.have.length(2);
      }),
    );
  }
});

describe("--out", () => {
  it(
    "refuses the name of a spreadsheet",
    inWorld(async (world) => {
      const { exitCode, stderr } = await cli(world, ["batch", "-", "--out", "../answers.CSV"], {
        input: '{"prompt":"a"}',
      });
      expect(exitCode, stderr).to.equal(2);
      expect(existsSync(world.path("answers.CSV"))).to.equal(false);
      expect(stderr).to.contain("--csv");
    }),
  );
});
