import { expect } from "chai";
import { withTasks } from "./setting.js";

describe("a repair that completes but cannot be used", () => {
  const t = withTasks();
  const RESOLVE = "echo 50 > limit";
  /** Two tasks that conflict. The second has this repair, and would play another if it were asked. */
  const clash = (repair) =>
    t.batch(["echo 20 > limit", ["echo 30 > limit", `${RESOLVE}; ${repair}`, "true", "true", "true"]], {});
  const repairCount = () => t.scripts[1].requests.length / 2 - 1;

  it("is paid for once if it is flagged, however often the command is repeated", async () => {
    const ids = await clash(`echo 'it.skip("a");' > a.test.js`);
    await t.apply(ids, { repair: true });
    expect(repairCount()).to.equal(1);
    const [, { reason }] = await t.apply(ids, { repair: true });
    expect(reason).to.match(/flagged.*name the repair.*continue/);
    expect(repairCount()).to.equal(1);

    const { prompt } = t.world.model.script("Done.");
    await t.manager.continue({ id: ids[1], message: prompt, mode: "foreground" }, t.context);
    expect((await t.apply(ids))[1].reason).to.contain("Add --repair");
  });

  it("names the worktree that has its unsaved work", async () => {
    t.world.git("clone", "--quiet", ".", "../library");
    t.world.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", t.world.path("library"), "vendor");
    t.world.commit();
    const ids = await clash("git -c protocol.file.allow=always submodule update --init -q; touch vendor/inner");
    const [, { reason }] = await t.apply(ids, { repair: true });
    expect(reason).to.match(/Its repair.*could not be saved, and is in \S+/, reason);
    expect(repairCount()).to.equal(1);
  });

  it("names the ignored file that keeps it off a branch", async () => {
    t.world.git("config", "user.name", "A");
    t.world.git("config", "user.email", "a@b.invalid");
    t.world.write("project/.gitignore", "*.local\n");
    t.world.commit();
    t.world.write("project/edited.local", "private\n");
    const ids = await clash("echo > .gitignore; echo x >> edited.local");
    const [, { reason }] = await t.apply(ids, { repair: true, branch: "shared" });
    expect(reason).to.match(/Its repair.*your ignored edited.local on the branch/);
    expect(repairCount()).to.equal(1);
  });
});
