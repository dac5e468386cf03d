import { chmodSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash } from "../support/steps.ts";

const TASKS = 6;

/** Each task writes its own file. Returns the function that runs the batch. */
function batchOf(world) {
  const tasks = Array.from({ length: TASKS }, (_, n) => ({
    prompt: world.model.script(bash(`echo ${n} > edit-${n}`), "done").prompt,
  }));
  world.write("tasks.jsonl", jsonLines(tasks));
  const flags = ["--out", "../out.jsonl", "--worktree", "work", "--verify-rounds", "0", "--concurrency", "4"];
  return (verify, ...more) => cli(world, ["batch", "../tasks.jsonl", ...flags, "--verify", verify, ...more]);
}
const states = (world) => resultsIn(world.read("out.jsonl")).map(({ state }) => state);

describe("a verify command that fails in an untouched worktree", () => {
  for (const [repair, command] of [
    ["the program is installed", "$HOME/check"],
    ["the command is corrected", "ls edit-*"],
  ]) {
    it(
      `halts the batch after three tasks, whose edits are verified without the model once ${repair}`,
      inWorld(async (world, model) => {
        const batch = batchOf(world);
        const halted = await batch("$HOME/check");
        expect(halted.exitCode).to.equal(1);
        expect(halted.stderr).to.match(/untouched worktree.*seems to be missing.*check: No such file/s);
        expect(model.requestCount).to.equal(3 * 2);

        chmodSync(world.write("check", "#!/bin/sh\ntrue\n"), 0o755);
        expect((await batch(command)).exitCode).to.equal(0);
        const results = resultsIn(world.read("out.jsonl"));
        expect(results.map(({ changes }) => changes.files.join())).to.eql(results.map((_, n) => `edit-${n}`));
        expect([results.length, model.requestCount]).to.eql([TASKS, TASKS * 2]);
        expect((await cli(world, ["show", results[0].id])).stdout)
          .to.match(/Verified by +\S/)
          .and.contain(command);
        expect(JSON.parse((await cli(world, ["list", "--json"])).stdout)).to.have.length(TASKS);
      }),
    );
  }

  it(
    "holds nothing back when the tasks make it pass",
    inWorld(async (world) => {
      expect((await batchOf(world)("ls edit-*")).exitCode).to.equal(0);
      expect(states(world)).to.eql(Array(TASKS).fill("completed"));
    }),
  );

  it(
    "halts the batch after five tasks that fail in ways of their own, and suggests a check for each file",
    inWorld(async (world) => {
      const { stderr } = await batchOf(world)("ls; false");
      expect(stderr).to.match(/first 5 tasks all failed.*eslint \{\{line\}\}/s);
      expect(states(world)).to.eql(Array(5).fill("failed"));
    }),
  );

  it(
    "fails each task with --keep-going",
    inWorld(async (world) => {
      await batchOf(world)("false", "--keep-going");
      expect(states(world)).to.eql(Array(TASKS).fill("failed"));
    }),
  );
});
