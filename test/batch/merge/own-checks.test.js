import { expect } from "chai";
import { rejection } from "../../support/hooks.js";
import { outcomesOf, withTasks } from "./setting.js";

describe("a merge of tasks that each have a check of their own", () => {
  const t = withTasks();
  /** Task 0 must write "done" to the file f0, and so on. */
  const OWN = { verify: 'echo >> "$HOME/tests"; test "$(cat f{{key}})" = done' };

  it("leaves out the earlier task that breaks a later one's check, also in the next apply, and repairs it", async () => {
    const verify = `${OWN.verify} && test ! -e "spoil{{key}}"`;
    const ids = await t.batch(
      [
        ["echo done > f0; touch spoil2", "rm f0 spoil2", "echo done > f0; touch spoil2", "rm spoil2"],
        "echo done > f1",
        "echo done > f2",
      ],
      { verify },
    );
    const first = await t.apply(ids);
    expect(outcomesOf(first)).to.eql(["refused", "applied", "applied"]);
    expect(first[0].reason).to.contain("spoil2");
    expect(outcomesOf(await t.apply(ids, { repair: true }))).to.eql(["applied", "already", "already"]);
    expect([t.read("f0"), t.read("spoil2")]).to.eql(["done\n", false]);
  });

  it("runs each check once, and none of a task that is not in the result", async () => {
    const ids = await t.batch(
      [0, 1, 2].map((n) => `echo done > f${n}; echo ${Math.min(n, 1)} > limit`),
      OWN,
    );
    expect(outcomesOf(await t.apply(ids))).to.eql(["applied", "refused", "refused"]);
    expect(t.testRuns()).to.equal(1);
  });

  it("tells a command all the merged changes, and shows what is still wrong with them", async () => {
    const ids = await t.stored(["touch a", "touch b; rm log"], {});
    const verify = 'echo changed: $(cat "$PI_SUBAGENT_CHANGED") diff: $(git diff --name-only "$PI_SUBAGENT_BASE")';
    await t.apply(ids, { verify: `${verify} > "$HOME/seen"`, dryRun: true });
    expect(t.world.read("seen")).to.equal("changed: a b diff: a b log\n");
    const { message } = await rejection(t.apply(ids, { verify: "echo has $(ls a b 2> /dev/null); false" }));
    expect(message).to.match(/without any of these changes.*has a b$/s);
  });
});
