import { join } from "node:path";
import { expect } from "chai";
import { cli, jsonLines } from "../../support/cli.ts";
import { rejection } from "../../support/hooks.js";
import { bash, inOrder } from "../../support/steps.ts";
import { PACKAGE } from "../../support/world.ts";
import { outcomesOf, withTasks } from "./setting.js";

describe("undo", () => {
  const t = withTasks();
  const branches = () => t.world.git("branch", "--format=%(refname:short)").split("\n");

  it("takes back one task's lines from among others', and keeps the user's", async () => {
    const ids = await t.stored([0, 1, 2].map((n) => `echo ${n} >> log`));
    await t.apply(ids, { deleteBranches: true });
    t.world.git("gc", "--quiet", "--prune=now");
    t.world.write("project/log", `${t.read("log")}mine\n`);
    await t.manager.undo({ id: ids[1] });
    expect([t.read("log"), branches().length]).to.eql(["# Log\n0\n2\nmine\n", 2]);
    expect([outcomesOf(await t.manager.undo({ ids })), t.read("log")]).to.eql([
      ["undone", "unchanged", "undone"],
      "# Log\nmine\n",
    ]);
  });

  it("keeps what the user had done before the apply, and refuses to lose a later edit", async () => {
    const [same, edited] = await t.stored(["echo 20 > limit; touch a", "echo new > b"], {});
    t.world.write("project/limit", "20\n");
    await t.apply([same, edited]);
    t.world.write("project/b", "mine\n");
    expect(outcomesOf(await t.manager.undo({ ids: [same, edited] }))).to.eql(["undone", "refused"]);
    expect(["limit", "a", "b"].map(t.read)).to.eql(["20\n", false, "mine\n"]);
  });

  it("leaves a second checkout alone when two undos race for the first", async () => {
    t.world.git("clone", "--quiet", ".", "../second");
    const ids = await t.stored(["echo 20 > limit"], {});
    await t.apply(ids, { into: t.world.path("second") });
    await t.apply(ids);
    const both = (await Promise.all([t.manager.undo({ ids }), t.manager.undo({ ids })])).flat();
    expect(outcomesOf(both), JSON.stringify(both)).to.have.members(["undone", "skipped"]);
    expect(both.find(({ outcome }) => outcome === "skipped").reason).to.contain(t.world.path("second"));
    expect([t.read("limit"), t.world.read("second/limit")]).to.eql(["10\n", "20\n"]);
  });

  it("is reversed after a kill, and can be repeated", async () => {
    const [id] = await t.stored(["echo 20 > limit; echo 1 >> log"], {});
    await t.apply([id]);
    const env = {
      ...t.world.env,
      NODE_OPTIONS: `--import=${join(PACKAGE, "test/fixtures/kill-at-step.js")}`,
      KILL_AT_STEP: "1",
    };
    expect((await cli(t.world, ["undo", id], { env })).signal).to.equal("SIGKILL");
    expect((await rejection(t.manager.apply({ id }))).message).to.contain("applied already");
    expect(["limit", "log"].map(t.read)).to.eql(["20\n", "# Log\n1\n"]);
    await t.manager.undo({ id });
    expect(t.world.git("status", "--porcelain")).to.equal("");
  });

  it("brings back discarded changes until they are pruned", async () => {
    const [id] = await t.stored(["echo 20 > limit"], {});
    const patch = await t.manager.diff({ id });
    await t.manager.discard({ id });
    t.world.git("gc", "--quiet", "--prune=now");
    expect([branches(), await t.manager.diff({ id })]).to.eql([["main"], ""]);
    await t.manager.undo({ id });
    expect([branches().length, await t.manager.diff({ id })])
      .to.eql([2, patch])
      .and.satisfy(() => patch.includes("+20"));
    await t.manager.discard({ id });
    await cli(t.world, ["prune", "--keep", "0"]);
    expect(t.world.git("for-each-ref", "--format=%(refname)")).to.equal("refs/heads/main");
  });

  for (const [left, ...command] of [
    [0, "apply", "--from", "../retried.jsonl", "--delete-branches"],
    [0, "discard", "--from", "../retried.jsonl"],
    [1, "prune", "--keep", "0"],
  ]) {
    it(`finds no branch of a replaced attempt after ${command[0]}`, async () => {
      const { prompt } = t.world.model.script(bash("touch a"), inOrder({ status: 400, text: "No." }, "Done."));
      t.world.write("tasks.jsonl", jsonLines([{ prompt, worktree: "work" }]));
      for (const flag of ["--fresh", "--retry-failed"])
        await cli(t.world, ["batch", "../tasks.jsonl", "--out", "../retried.jsonl", flag]);
      expect(branches()).to.have.length(3);
      await cli(t.world, command);
      expect(branches()).to.have.length(1 + left);
    });
  }
});
