import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { expect } from "chai";
import { ApplyLog } from "../../lib/store/apply-log.ts";
import { RunStore } from "../../lib/store/run-store.ts";
import { rejection } from "../support/hooks.js";
import { withRepository } from "../support/repository.js";

describe("a killed apply that cannot be settled", () => {
  const t = {};
  withRepository((shared) => Object.assign(t, shared));

  /** Leaves a dead process's entry for a checkout whose git directory is unusable. */
  async function abandonIn(root) {
    const commonDir = t.world.path("unusable");
    t.world.write("unusable/HEAD", "");
    const log = new ApplyLog(new RunStore(t.world.path("agent/subagents")), root);
    const entry = await log.begin({ root, commonDir, prefix: "" });
    const change = { kind: "branch", ref: "refs/heads/b", tip: t.world.git("rev-parse", "HEAD") };
    await log.update({ ...entry, owner: { ...entry.owner, pid: spawnSync("true").pid }, change });
    return log.pendingFile;
  }
  const run = () => t.manager.run({ prompt: t.world.model.script("Done.").prompt, mode: "foreground" }, t.context);

  it("stops launches in its own checkout only", async () => {
    const elsewhere = await abandonIn(t.world.path("elsewhere"));
    expect((await run()).state).to.equal("completed");
    expect(existsSync(elsewhere)).to.equal(true);
    await abandonIn(t.world.cwd);
    expect((await rejection(run())).message).to.contain(`${t.world.cwd} could not be finished or reversed`);
  });
});
