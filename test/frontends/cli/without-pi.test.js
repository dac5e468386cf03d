import { expect } from "chai";
import { coldCli, jsonLines } from "../../support/cli.ts";
import { withRepository } from "../../support/repository.js";
import { never } from "../../support/steps.ts";

describe("the commands that run no model and no test", () => {
  let world, manager, context;
  const { inWorktree } = withRepository((shared) => {
    ({ world, manager, context } = shared);
  });

  it("work with a Pi that cannot be loaded", async () => {
    const pi = { name: "@earendil-works/pi-coding-agent", version: "1.10.0", type: "module" };
    world.write("broken-pi/dist/index.js", 'throw new Error("Pi was loaded");');
    const env = { ...world.env, PI_SUBAGENTS_PI: world.write("broken-pi/package.json", pi) };
    const run = async (...args) => (await coldCli(world, args, { env })).stderr;
    const output = async (...args) => {
      const { exitCode, stdout, stderr } = await coldCli(world, args, { env });
      expect(exitCode, stderr).to.equal(0);
      return stdout;
    };
    const done = await inWorktree("echo new > made");
    const results = world.write("results.jsonl", jsonLines([{ key: "task", accounting: {}, position: 1, ...done }]));
    const live = await manager.run({ prompt: world.model.script(never).prompt, mode: "background" }, context);

    expect(await run("roles")).to.contain("Pi was loaded");
    expect(await output("steer", live.id, "Hurry.")).to.contain("It will read that");
    expect(await run("release", live.id)).to.contain("which is alive");
    expect(await output("stop", live.id)).to.contain("stopped");
    expect(await output("report", results)).to.contain("1 completed");
    expect(await output("show", done.id)).to.contain("completed");
    expect(await output("transcript", done.id)).to.contain("echo new > made");
    expect(await output("diff", done.id)).to.contain("+new");
    expect(await output("apply", done.id)).to.contain("Applied in");
    expect(await output("undo", done.id)).to.contain("Undone in");
    expect(await output("discard", done.id)).to.contain("Discarded.");
    expect(await output("prune", "--keep", "0")).to.equal("Deleted 2 runs.");
  });
});
