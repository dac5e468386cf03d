import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { ApplyLog } from "../../../lib/store/applies/apply-log.ts";
import { settlePending } from "../../../lib/store/applies/settle-apply.ts";
import { prune } from "../../../lib/store/prune.ts";
import { RunStore } from "../../../lib/store/run-store.ts";
import { rejection } from "../../support/hooks.js";
import { withRepository } from "../../support/repository.js";

describe("a killed apply that cannot be settled", () => {
  const t = {};
  withRepository((shared) => Object.assign(t, shared));

  /** Leaves a dead process's entry for a checkout whose git directory is unusable. */
  async function abandonIn(root, added = []) {
    const commonDir = t.world.path("unusable");
    t.world.write("unusable/HEAD", "");
    const log = new ApplyLog(new RunStore(t.world.path("agent/subagents")), root);
    const entry = await log.begin({ root, commonDir, prefix: "" });
    const change = { kind: "branch", ref: "refs/heads/b", tip: t.world.git("rev-parse", "HEAD") };
    await log.update({ ...entry, owner: { ...entry.owner, pid: spawnSync("true").pid }, change, added });
    return log.pendingFile;
  }
  const run = () => t.manager.run({ prompt: t.world.model.script("Done.").prompt, mode: "foreground" }, t.context);

  it("keeps just its runs from being pruned", async () => {
    const [needed, other] = [await run(), await run()];
    const place = {
      kind: "written",
      root: "r",
      commonDir: "c",
      saved: "s",
      from: "f",
      to: "t",
      entry: "e",
      position: 0,
    };
    const pending = await abandonIn(t.world.path("elsewhere"), [[needed.id, place]]);
    const pruned = await prune(new RunStore(t.world.path("agent/subagents")), { maxTerminalRuns: 0 });
    expect(pruned).to.eql({ removed: [other.id], spared: [needed.id] });
    rmSync(pending);
  });

  it("stops launches in its own checkout only", async () => {
    const elsewhere = await abandonIn(t.world.path("elsewhere"));
    expect((await run()).state).to.equal("completed");
    expect(existsSync(elsewhere)).to.equal(true);
    await abandonIn(t.world.cwd);
    expect((await rejection(run())).message).to.contain(`${t.world.cwd} could not be finished or reversed`);
  });

  it("keeps the copies that its warning names, if settling it is cut short too", async () => {
    const store = new RunStore(t.world.path("agent/subagents"));
    const root = t.world.path("edited");
    const log = new ApplyLog(store, root);
    const entry = await log.begin({ root, commonDir: t.world.path("project/.git"), prefix: "" });
    const message = `The earlier versions are in ${log.copiesOf(entry.id)}.`;
    // A folder in the entry's place stops the last step, as a kill would.
    const obstacle = join(log.folder, `${entry.id}.json`);
    mkdirSync(obstacle);
    await rejection(log.abortKeepingCopies(entry, message));
    rmSync(obstacle, { recursive: true });

    const settled = await settlePending(store, root).finally(() => store.dispose());
    expect(existsSync(log.copiesOf(entry.id)), "the copies exist").to.equal(true);
    expect(settled).to.eql({ outcome: "mixed", message });
    expect(await log.pending()).to.equal(undefined);
  });
});
