import { expect } from "chai";
import { withRepository } from "../support/repository.js";
import { bash, call, echoTool, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

describe("a child run whose parent's path has passed to another run", () => {
  let world;
  let manager;
  let context;
  withRepository((shared) => ({ world, manager, context } = shared));

  /** Starts a run that takes these steps and then waits, with its worktree in place. */
  async function waitingRun(...steps) {
    const last = latch("done");
    const script = world.model.script(...steps, last);
    const finished = manager.run({ prompt: script.prompt, worktree: "work", mode: "foreground" }, context);
    const { lastToolResult } = await script.request(steps.length);
    const finish = () => {
      last.open();
      return finished;
    };
    return { answer: lastToolResult, finish };
  }

  async function parentWithChild() {
    world.write(POOL_SETTINGS, { maxDepth: 2 });
    const { prompt } = world.model.script(bash("echo child > made"), "done");
    const parent = await waitingRun(call("subagents_run", { prompt, worktree: "below", mode: "foreground" }));
    const { id } = JSON.parse(parent.answer);
    return { id, parent };
  }

  it("is applied to the user's files", async () => {
    const { id, parent } = await parentWithChild();
    await parent.finish();
    const other = await waitingRun(bash("true"));
    await manager.apply({ id });
    expect((await other.finish()).changes).to.equal(undefined);
    expect(world.read("project/made")).to.equal("child\n");
  });

  it("is not undone in that run's files", async () => {
    const { id, parent } = await parentWithChild();
    await manager.apply({ id });
    expect((await parent.finish()).changes.files).to.eql(["made"]);
    const other = await waitingRun(bash("echo child > made"));
    const refusal = await manager.undo({ id }).catch(({ message }) => message);
    expect((await other.finish()).changes?.files).to.eql(["made"]);
    expect(refusal).to.contain("no longer exists");
  });

  it("is continued in a worktree of its own", async () => {
    const { id, parent } = await parentWithChild();
    await parent.finish();
    const other = await waitingRun(bash("touch others"));
    const { prompt } = world.model.script(bash("ls; touch more"), echoTool);
    const { value } = await manager.continue({ id, message: prompt, mode: "foreground" }, context);
    expect((await other.finish()).changes.files).to.eql(["others"]);
    expect(value).to.equal("README.md\nmade\n");
    expect(world.git("status", "--porcelain")).to.equal("");
  });
});
