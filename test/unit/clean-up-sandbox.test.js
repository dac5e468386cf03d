import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { expect } from "chai";
import { cleanUpSandbox } from "../../lib/store/recovery/clean-up-sandbox.ts";
import { rulesFile, sandboxFolder } from "../../lib/system/sandbox/folder.ts";

describe("cleaning up a sandbox", () => {
  const runThat = (state) => ({ id: randomUUID(), state, cwd: tmpdir() });
  const cleanUpWithUnreadableRules = async (record) => {
    mkdirSync(rulesFile(record.id), { recursive: true, mode: 0o700 });
    const cleaned = await cleanUpSandbox(record);
    expect(existsSync(sandboxFolder(record.id))).to.equal(false);
    return cleaned;
  };

  it("changes nothing of a run that has no rules", async () => {
    const record = runThat("completed");
    expect(await cleanUpSandbox(record)).to.eql(record);
  });

  it("fails a completed run whose rules cannot be read", async () => {
    const { state, error } = await cleanUpWithUnreadableRules(runThat("completed"));
    expect(state).to.equal("failed");
    expect(error.message).to.contain("EISDIR").and.contain("before you run git");
  });

  it("warns of such rules if the run did not complete", async () => {
    const { state, warnings } = await cleanUpWithUnreadableRules(runThat("stopped"));
    expect(state).to.equal("stopped");
    expect(`${warnings}`).to.contain("EISDIR");
  });
});
