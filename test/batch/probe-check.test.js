import { expect } from "chai";
import { cli, jsonLines } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash } from "../support/steps.ts";

describe("a sample", () => {
  it(
    "names the file that the verify command does not notice, and no other",
    inWorld(async (world, model) => {
      const files = ["checked", "ignored"];
      for (const file of files) world.write(`project/${file}`, "old\n");
      world.commit();
      const rows = files.map((file) => ({ file, text: model.script(bash(`echo new > ${file}`), "done").prompt }));
      world.write("tasks.jsonl", jsonLines(rows));
      const verify = "test {{file}} = ignored || ! grep old {{file}}";
      const flags = ["--prompt", "{{text}}", "--worktree", "work", "--verify", verify, "--sample", "2"];
      const { stderr, exitCode } = await cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", ...flags]);
      expect(stderr.match(/does not notice \w+/g), stderr).to.eql(["does not notice ignored"]);
      expect([exitCode, model.requestCount, world.read("project/ignored")]).to.eql([0, 4, "old\n"]);
    }),
  );
});
