import { expect } from "chai";
import { withTasks } from "./setting.js";

describe("a run that a test stores without a model", () => {
  const t = withTasks();

  /** What apply reads of a run, with trees for commits, since those differ by their times and messages. */
  async function factsOf(id) {
    const manager = await t.manager.manager();
    const { record } = await manager.find(id);
    const { state, cwd, trusted, approved, sessionId, verifiedBy, flags, isJudged, changes, checkout } = record;
    const { root, commonDir, prefix, phase, head, base, saved, published, branch } = checkout;
    const trees = t.world.git("rev-parse", ...[head, base, saved, published, branch].map((name) => `${name}^{tree}`));
    return {
      run: { state, cwd, trusted, approved, sessionId, verifiedBy, flags, isJudged },
      worktree: { root, commonDir, prefix, phase, trees },
      changes: { files: changes.files, patch: t.world.read(changes.patch) },
    };
  }

  it("has the changes and the record of one that went the whole way", async () => {
    t.world.write("project/log", "# Log\nuncommitted\n");
    const command = `echo more >> log; rm limit; chmod +x names; echo 'it.skip("a");' > a.test.js`;
    const [real] = await t.batch([command]);
    const [stored] = await t.stored([command]);
    expect(await factsOf(stored)).to.eql(await factsOf(real));
  });
});
