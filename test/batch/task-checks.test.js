import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash } from "../support/steps.ts";

const FLAGS = ["--prompt", "{{text}}", "--out", "../out.jsonl", "--worktree", "work", "--verify-rounds", "0"];

describe("a task's own verify command and scope", () => {
  it(
    "follow its row when the batch resumes, and hold for a continuation",
    inWorld(async (world, model) => {
      const { prompt } = model.script(bash("echo 1 > a.txt; git add a.txt; git commit -qm A"), "done");
      const verify = `test -f {{file}} && cp "$PI_SUBAGENT_CHANGED" "$HOME/changed"`;
      const batch = async (file, scope) => {
        world.write("rows.jsonl", jsonLines([{ key: "row", file, text: prompt }]));
        await cli(world, ["batch", "../rows.jsonl", ...FLAGS, "--verify", verify, "--scope", scope]);
        return resultsIn(world.read("out.jsonl"))[0];
      };
      expect((await batch("b.txt", "*.txt")).error.message).to.contain("The verify command, test -f b.txt &&");
      const { id, state } = await batch("a.txt", "{{file}},c.txt");
      expect([state, model.requestCount, world.read("changed")]).to.eql(["completed", 2, "a.txt\n"]);

      const next = model.script(bash("echo 2 > c.txt"), "done");
      expect((await cli(world, ["continue", id, next.prompt])).exitCode).to.equal(0);
      expect(world.read("changed")).to.equal("a.txt\nc.txt\n");
      const stray = model.script(bash("echo 3 > d.txt"), "done");
      expect((await cli(world, ["continue", id, stray.prompt])).stderr).to.match(/Outside it:\s+d\.txt/);
    }),
  );
});
