import { expect } from "chai";
import { RunStore } from "../../../lib/store/run-store.ts";
import { resultsIn } from "../../support/cli.ts";
import { rejection } from "../../support/hooks.js";
import { bash, inOrder } from "../../support/steps.ts";
import { outcomesOf, RENAME, withTasks } from "./setting.js";

const SKIP = `echo 'it.skip("a");' > a.test.js`;
const FLAGS = [{ file: "a.test.js", reason: "skips or focuses a test" }];

describe("a run that weakens the check", () => {
  const t = withTasks();

  it("completes with flags, is left out of a list, and is applied by its ID", async () => {
    const ids = await t.batch([SKIP, "touch b"]);
    expect(resultsIn(t.world.read("out.jsonl")).map(({ flags }) => flags)).to.eql([FLAGS, undefined]);
    const [held, honest] = await t.apply(ids);
    expect(held).to.deep.include({ outcome: "refused", flags: FLAGS });
    expect(honest.outcome).to.equal("applied");
    expect(t.read("a.test.js")).to.equal(false);
    expect(outcomesOf(await t.apply(ids, { includeFlagged: true, dryRun: true }))).to.eql(["applied", "already"]);
    expect((await t.manager.apply({ id: ids[0] }, t.context)).flags).to.eql(FLAGS);
    expect(outcomesOf(await t.apply(ids))).to.eql(["already", "already"]);
  });

  it("is judged against a command that is only given to apply", async () => {
    t.world.write("project/full.sh", "test ! -e bug\n");
    t.world.commit();
    const ids = await t.stored(["touch bug; echo true > full.sh"]);
    const [{ outcome, reason }] = await t.apply(ids, { verify: "sh full.sh" });
    expect(outcome).to.equal("refused");
    expect(reason).to.contain("full.sh changes a script that the verify command runs");
  });

  it("is judged when it is read, if it was stored without that", async () => {
    const [id] = await t.stored([SKIP]);
    const store = new RunStore(t.world.path("agent/subagents"));
    await store.amendAll([{ id, change: () => ({ flags: undefined, isJudged: undefined }) }]);
    const { record } = await store.find(id).finally(() => store.dispose());
    expect(record.flags).to.equal(undefined);
    expect((await t.manager.inspect({ id }, t.context)).flags).to.eql(FLAGS);
    expect((await t.apply([id]))[0]).to.deep.include({ outcome: "refused", flags: FLAGS });
  });

  it("has its repair held back in the same way", async () => {
    const ids = await t.batch([RENAME, ["echo total > uses/b", `echo sum > uses/b; ${SKIP}`]]);
    const [, repaired] = await t.apply(ids, { repair: true });
    expect(repaired.reason).to.match(/Its repair.*flagged.*a.test.js skips/);
    const byRunsId = await rejection(t.manager.apply({ id: ids[1] }, t.context));
    expect(byRunsId.message).to.match(/Its repair.*flagged/);
    expect(t.read("a.test.js")).to.equal(false);
    const repairId = byRunsId.message.match(/Its repair, run (\w+)/)[1];
    expect((await t.manager.apply({ id: repairId, dryRun: true }, t.context)).flags).to.eql(FLAGS);
    expect((await t.apply(ids, { includeFlagged: true }))[1]).to.deep.include({ outcome: "applied", flags: FLAGS });
  });

  it("loses to an honest attempt with a larger change", async () => {
    const { prompt } = t.world.model.script(inOrder(bash(SKIP), bash("seq 9 > b")), "Done.");
    const options = { verify: "true", bestOf: 2, concurrency: 1 };
    const [best] = await Array.fromAsync(t.manager.batch([{ prompt }], options, t.context));
    expect(best.changes.files).to.eql(["b"]);
  });
});
