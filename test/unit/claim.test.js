import { expect } from "chai";
import { canResume, fingerprints, isSameTask, isStillValid, spentOn } from "../../lib/batch/claim.ts";

const taskWith = (request = {}, verify = undefined) => ({ request: { prompt: "Fix it.", ...request }, verify });
const claimOf = (task) => ({
  runId: "run",
  ...fingerprints(task),
  verify: task.verify,
  earlierCost: 1,
  earlierTokens: 10,
});

const COMPLETED = { state: "completed" };
const FAILED = { state: "failed", error: { code: "AGENT_FAILED" } };
const UNVERIFIED = { state: "failed", error: { code: "VERIFY_FAILED" } };
const INTERRUPTED = { state: "failed", error: { code: "INTERRUPTED" } };
const CAPPED = { state: "failed", error: { code: "BUDGET_EXHAUSTED" }, cause: "costCap" };

describe("a task's claim on an earlier run", () => {
  const before = taskWith({ model: "a" }, "make test");
  const otherModel = taskWith({ model: "b" }, "make test");
  const otherCommand = taskWith({ model: "a" }, "make check");
  const retry = { retryFailed: true };

  for (const [what, task, record, settings, expected] of [
    ["a completed run", before, COMPLETED, {}, "keep"],
    ["a run that failed on its merits", before, FAILED, {}, "keep"],
    ["such a run, with retryFailed", before, FAILED, retry, "start again"],
    ["a run that was interrupted", before, INTERRUPTED, {}, "resume"],
    ["a run that the cap cut off", before, CAPPED, {}, "resume"],
    [
      "an interrupted run whose changes were discarded",
      before,
      { ...INTERRUPTED, wasDiscarded: true },
      {},
      "start again",
    ],
    [
      "a new label and time limit",
      taskWith({ model: "a", label: "x", timeoutMs: 1 }, "make test"),
      COMPLETED,
      {},
      "keep",
    ],
    ["another model", otherModel, COMPLETED, {}, "start again"],
    ["another model, with retryFailed", otherModel, COMPLETED, retry, "keep"],
    ["another model for an interrupted run", otherModel, INTERRUPTED, {}, "start again"],
    ["another verify command, even with retryFailed", otherCommand, COMPLETED, retry, "start again"],
    ["another verify command for a run that failed the old one", otherCommand, UNVERIFIED, {}, "resume"],
    ["no verify command any more", taskWith({ model: "a" }), COMPLETED, {}, "keep"],
  ]) {
    it(`${what}: ${expected}`, () => {
      const claim = claimOf(before);
      const next = canResume(task, claim, record) ? "resume" : "start again";
      expect(isStillValid(task, claim, record, settings) ? "keep" : next).to.equal(expected);
    });
  }

  it("lapses when the prompt changes", () => {
    expect([before, taskWith({ prompt: "Other." })].map((task) => isSameTask(task, claimOf(before)))).to.eql([
      true,
      false,
    ]);
  });

  it("adds what its run spent to what the earlier ones did", () => {
    const accounting = { cost: 2, input: 1, output: 2, cacheRead: 3, cacheWrite: 4 };
    expect(spentOn(claimOf(before), { progress: { accounting } })).to.eql({ cost: 3, tokens: 20 });
  });
});
