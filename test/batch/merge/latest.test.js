import { expect } from "chai";
import { spentByClaims } from "../../../lib/batch/tasks/claim.ts";
import { prune } from "../../../lib/store/prune.ts";
import { cli } from "../../support/cli.ts";
import { rejection } from "../../support/hooks.js";
import { bash, never } from "../../support/steps.ts";
import { outcomesOf, withTasks } from "./setting.js";

describe("a task's latest work", () => {
  const t = withTasks();
  const REFUSAL = { status: 400, text: "A refusal." };

  function follow(id, ...steps) {
    const { prompt } = t.world.model.script(...steps);
    return t.manager.continue({ id, message: prompt, mode: "foreground" }, t.context);
  }
  const report = async () => (await cli(t.world, ["report", "../out.jsonl"])).stdout;

  it("is continued by only one of two racing calls, and is not applied meanwhile", async () => {
    const [id] = await t.batch(["echo draft > a"], {});
    const { prompt } = t.world.model.script(never);
    const start = () => t.manager.continue({ id, message: prompt }, t.context);
    const both = await Promise.allSettled([start(), start()]);
    expect(both.map(({ status }) => status)).to.have.members(["fulfilled", "rejected"]);
    const started = both.find(({ value }) => value).value.id;
    expect(both.find(({ reason }) => reason).reason.message).to.contain(started);
    expect((await rejection(t.manager.apply({ id }))).message).to.contain(started);
    expect((await t.manager.inspect({ id })).successor).to.equal(started);
    await t.manager.stop({ id: started });
  });

  it("is what an earlier ID continues, shows, applies and undoes", async () => {
    const [id] = await t.batch(["echo draft > a"], {});
    const second = await follow(id, bash("echo second > a"), "Done.");
    const third = await follow(id, bash("echo third >> a"), "Done.");
    expect((await t.manager.inspect({ id: third.id })).continues).to.equal(second.id);
    expect(await t.manager.diff({ id })).to.contain("+third");
    const waiting = (await t.manager.inspect({})).filter((run) => run.unapplied).map((run) => run.id);
    expect(waiting).to.include(third.id).and.not.include(id).and.not.include(second.id);

    expect((await t.apply([id]))[0]).to.include({ id, outcome: "applied", latest: third.id });
    expect(t.read("a")).to.equal("second\nthird\n");
    await t.manager.undo({ id });
    expect(t.read("a")).to.equal(false);
  });

  it("is the earlier work when its successor has failed or is discarded", async () => {
    const [id] = await t.batch(["echo good > a"], {});
    const failed = await follow(id, bash("echo half > a"), REFUSAL);
    expect((await rejection(t.manager.apply({ id }))).message).to.contain(failed.id);
    const [dry] = await t.apply([id], { dryRun: true });
    expect(dry.warnings.join()).to.contain(failed.id);

    await t.manager.discard({ id: failed.id });
    const next = await follow(id, bash("cat a > b"), "Done.");
    expect((await t.manager.inspect({ id: next.id })).continues).to.equal(id);
    await t.manager.discard({ id: next.id });
    await t.manager.apply({ id });
    expect([t.read("a"), t.read("b")]).to.eql(["good\n", false]);
  });

  it("includes an earlier part that was applied, continued and undone", async () => {
    const [id] = await t.batch(["echo one > a"], {});
    await t.manager.apply({ id });
    await follow(id, bash("echo two > b"), "Done.");
    await t.manager.undo({ id });
    await t.manager.apply({ id });
    expect([t.read("a"), t.read("b")]).to.eql(["one\n", "two\n"]);
  });

  it("counts once towards its batch, and is pruned only with the runs that lead to it", async () => {
    const [id] = await t.batch([["echo 20 > limit", "echo 40 > limit"]], {});
    t.world.write("project/limit", "30\n");
    const [{ repairedBy }] = await t.apply([id], { repair: true });
    expect(await t.manager.diff({ id })).to.contain("+40");
    const next = await follow(id, bash("touch more"), "Done.");

    const manager = await t.manager.manager();
    const runs = await Promise.all([id, repairedBy, next.id].map((one) => manager.inspect(one)));
    const cost = runs.reduce((sum, { progress }) => sum + progress.accounting.cost, 0);
    const { spent } = await spentByClaims(await manager.store.openBatch(runs[0].batch));
    expect(cost).to.be.above(0);
    expect(spent.cost).to.be.closeTo(cost, 1e-12);
    const { spared } = await prune(manager.store, { maxTerminalRuns: 0 }, { dryRun: true });
    expect(spared).to.include.members([id, repairedBy, next.id]);
  });

  it("is shown in the report's table, where a refusal lasts until it no longer holds", async () => {
    const ids = await t.batch(["echo 20 > limit", "echo 30 > limit", "echo 40 > limit", "touch a", "touch b"], {});
    expect(outcomesOf(await t.apply(ids.slice(0, 3)))).to.eql(["applied", "refused", "refused"]);
    await t.manager.discard({ id: ids[3] });
    await follow(ids[2], bash("echo 10 > limit; touch c"), "Done.");
    const text = await report();
    expect(text).to.match(/Merged +1\n +Waiting to be merged +2\n +Flagged +0\n +Refused by apply +1 +1\n/);
    expect(text).to.match(/Failed +0\n +Discarded +1 +3\n/);
    expect(text).to.match(/refused them:\n +1: .*limit/);

    await t.manager.undo({ id: ids[0] });
    await t.manager.apply({ id: ids[1] });
    await t.manager.undo({ id: ids[1] });
    expect(await report()).to.match(/Refused by apply +0\n/);
  });
});
