import { expect } from "chai";
import { bash } from "../support/steps.ts";
import { withTasks } from "./merge/setting.js";

describe("a batch's starting point", () => {
  const t = withTasks();

  it("stays the same when the user switches branch and git collects its garbage", async () => {
    t.world.write("project/uncommitted", "mine\n");
    const moveOn = () => {
      t.world.remove("project/uncommitted");
      t.world.git("switch", "--quiet", "--create", "other");
      t.world.write("project/colleague", "theirs\n");
      t.world.commit();
      t.world.git("gc", "--quiet", "--prune=now");
      return bash("true");
    };
    const first = t.world.model.script(moveOn, "Done.");
    const second = t.world.model.script(bash("cat uncommitted colleague > seen"), "Done.");
    const tasks = [first, second].map(({ prompt }) => ({ prompt, worktree: "work" }));
    const [, { id }] = await Array.fromAsync(t.manager.batch(tasks, { concurrency: 1 }, t.context));
    expect(await t.manager.diff({ id })).to.match(/\n\+mine\n$/);
    expect(t.world.git("for-each-ref", "refs/subagents/batches")).to.equal("");
  });
});
