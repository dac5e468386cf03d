import { expect } from "chai";
import { fingerprints, isSameTask, requestDigest, spentOn } from "../../lib/batch/tasks/claim.ts";
import { standingOf } from "../../lib/batch/tasks/standing.ts";

const taskWith = (request = {}, verify = undefined) => ({
  request: { prompt: "Fix it.", ...request },
  verify,
  row: "row",
});
const claimOf = (task) => ({
  runId: "run",
  ...fingerprints(task),
  verify: task.verify,
  row: task.row,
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
  const otherTemplate = taskWith({ model: "a", prompt: "Fix it well." }, "make test");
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
    ["another template", otherTemplate, COMPLETED, {}, "start again"],
    ["another template, with retryFailed", otherTemplate, COMPLETED, retry, "keep"],
    ["another template and row, with retryFailed", { ...otherTemplate, row: "new" }, COMPLETED, retry, "start again"],
    ["another template for an interrupted run", otherTemplate, INTERRUPTED, retry, "start again"],
    ["a discarded run", before, { ...COMPLETED, wasDiscarded: true }, {}, "keep"],
    ["a discarded run, with retryFailed", before, { ...COMPLETED, wasDiscarded: true }, retry, "start again"],
    ["a completed run that only names", before, COMPLETED, { only: ["a"] }, "start again"],
    ["an interrupted run that only names", before, INTERRUPTED, { only: ["a"] }, "resume"],
    ["a continuation that is still going", before, { id: "later", state: "running" }, retry, "keep"],
    ["no verify command any more", taskWith({ model: "a" }), COMPLETED, {}, "keep"],
  ]) {
    it(`${what}: ${expected}`, () => {
      const { kind, resumes } = standingOf(
        task,
        { claim: claimOf(before), record: { id: "run", ...record } },
        settings,
      );
      const next = resumes ? "resume" : "start again";
      expect(kind === "kept" ? "keep" : next).to.equal(expected);
    });
  }

  it("holds for a template that it was kept for", () => {
    const claim = { ...claimOf(before), keptFor: [requestDigest(otherTemplate)] };
    expect(standingOf(otherTemplate, { claim, record: COMPLETED }, {})).to.eql({ kind: "kept" });
  });

  it("lapses when the prompt changes", () => {
    expect([before, taskWith({ prompt: "Other." })].map((task) => isSameTask(task, claimOf(before)))).to.eql([
      true,
      false,
    ]);
  });

  it("adds what its run spent to what the earlier ones did", () => {
    const accounting = { cost: 2, input: 1, output: 2, cacheRead: 3, cacheWrite: 4 };
    expect(spentOn(claimOf(before), { lineage: () => [{ progress: { accounting } }] })).to.eql({ cost: 3, tokens: 20 });
  });
});
