import { expect } from "chai";
import { repeatable } from "../../lib/batch/input/read-file.ts";
import { cli, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash, inOrder } from "../support/steps.ts";

const REFUSAL = { status: 400 };

/** A batch of piped lines, which have no keys. */
function piped(world, scripts) {
  const input = scripts.map(({ prompt }) => `${prompt}\n`).join("");
  const command = ["batch", "-", "--lines", "--out", "../out.jsonl", "--concurrency", "1"];
  return {
    run: (verb, ...flags) => cli(world, [...command, "--prompt", `${verb} {{line}}`, ...flags], { input }),
    paid: () => scripts.map(({ requests }) => requests.length),
    results: () => resultsIn(world.read("out.jsonl")).sort((a, b) => a.position - b.position),
  };
}

describe("a second pass over a batch", () => {
  it(
    "tunes a prompt on a sample of the failures, sweeps the rest, and pays for no passed task twice",
    inWorld(async (world, model) => {
      const steps = ["a", inOrder(REFUSAL, "b"), "c", inOrder(REFUSAL, "d")];
      const { run, paid, results } = piped(
        world,
        steps.map((step) => model.script(step)),
      );
      await run("Do");
      expect((await run("Finish", "--dry-run")).stderr.split("\n")[0]).to.contain(
        "4 will run: 2 completed, but with a changed prompt; 2 failed. To keep 2 completed tasks, add --retry-failed.",
      );
      expect((await run("Finish", "--retry-failed", "--sample", "1")).stderr).to.contain("1 will run: 1 failed.");
      expect(results().map(({ state }) => state)).to.have.members(["completed", "completed", "completed", "failed"]);
      expect((await run("Finish")).stderr).to.contain("1 will run: 1 failed.");
      expect(paid()).to.eql([1, 2, 1, 2]);
      expect(results().map(({ value }) => value)).to.eql(["a", "b", "c", "d"]);

      const otherJob = ["batch", "-", "--lines", "--out", "../out.jsonl", "--prompt", "Say {{line}}"];
      expect((await cli(world, otherJob, { input: "other\n" })).stderr).to.contain("is not this batch's output");
    }),
  );

  it(
    "runs only the named tasks, and takes a continuation that passed as its task's result",
    inWorld(async (world, model) => {
      const scripts = [model.script("a"), model.script(inOrder(REFUSAL, "b")), model.script(bash("touch c"), "c")];
      const { run, paid, results } = piped(world, scripts);
      await run("Do", "--worktree", "w");
      expect((await run("Do", "--only", "22")).stderr).to.contain('no task has the key "22". Nearest: 2,');
      const only = await run("Finish", "--worktree", "w", "--only", "1");
      expect(only.exitCode, only.stderr).to.equal(0);
      expect(results().map(({ state }) => state)).to.eql(["completed", "failed", "completed"]);

      await cli(world, ["continue", results()[1].id]);
      world.write("project/pulled.txt", "news\n");
      world.commit();
      const { stderr } = await run("Finish", "--worktree", "w", "--retry-failed");
      expect(stderr).to.contain("None will run.").and.not.contain("--fresh");
      expect(results().map(({ value }) => value)).to.eql(["a", "b", "c"]);
      expect(paid()).to.eql([2, 2, 2]);
    }),
  );

  it("leaves --only out of the command that finishes the batch", () => {
    expect(repeatable(["batch", "in", "--only", "a", "b", "--out", "x", "--only=c"]).join(" ")).to.equal(
      "batch in --out x",
    );
  });
});
