import { expect } from "chai";
import { noticeOf, userStopNoticeOf } from "../../lib/domain/notices.ts";
import { toolResultOf } from "../../lib/domain/tools.ts";
import { wakeUpDelay } from "../../lib/frontends/extension/follow-ups/wake-up.ts";

const id = "12345678-0000-4000-8000-000000000000";
const changes = { branch: "work", patch: "changes.patch", files: ["a.js"] };
const textOf = (fields) => noticeOf({ id, state: "completed", ...fields }, 0).text;
const failure = (code, message) => ({ state: "failed", error: { code, message } });

describe("what the parent's model is told", () => {
  it("says whether changes were tested, and points to their flags and diff", () => {
    expect(textOf({ changes })).to.match(/untested.*subagents diff 12345678.*subagents apply 12345678/);
    const flags = [{ file: "a.test.js", reason: "skips a test" }];
    expect(textOf({ changes, flags, verifiedBy: "npm test" })).to.match(/passed.*"npm test".*a\.test\.js skips a test/);
    expect(textOf({ changes, ...failure("VERIFY_FAILED", "no") })).to.contain("failed verification");
    expect(textOf({ changes: { ...changes, applied: true } })).not.to.contain("subagents apply");
  });

  it("keeps both ends of a long reason or question", () => {
    const message = `The cause. ${"More. ".repeat(2000)}The point?`;
    for (const code of ["AGENT_FAILED", "NEEDS_INPUT"])
      expect(textOf(failure(code, message)))
        .to.match(/The cause\..*….*The point\?/)
        .and.have.length.below(4500);
  });

  it("does not offer to restart what the user stopped", () => {
    const run = { id, state: "stopped" };
    expect(userStopNoticeOf(run).text).to.contain("Do not start it again").and.not.contain("continue");
    expect(toolResultOf(run, { verb: "run" }).details.note).to.contain("The user stopped it");
    expect(toolResultOf(run, { verb: "stop" }).details).to.eql(run);
  });

  it("puts an answer of any length before the bookkeeping", () => {
    for (const value of ["short", "long".repeat(20_000)]) {
      const [{ text }] = toolResultOf({ id, state: "completed", startedAt: 1, progress: {}, value }).content;
      expect(Object.keys(JSON.parse(text)).slice(-3)).to.eql(["value", "startedAt", "progress"]);
    }
  });
});

describe("waking the parent", () => {
  const result = (finishedAt) => ({ id, state: "completed", finishedAt });
  const besideSibling = (notices, now) => wakeUpDelay(notices, () => true, now);

  it("waits for siblings until two minutes after the first result", () => {
    expect(besideSibling([result(50_000), result(1000)], 61_000)).to.equal(60_000);
    expect(besideSibling([result(50_000), result(1000)], 130_000)).to.equal(0);
    expect(wakeUpDelay([result(1000)], () => false, 1000)).to.equal(0);
  });

  it("is at once for a failure, and never for a quiet notice", () => {
    expect(besideSibling([result(1000), { ...result(1000), state: "failed" }], 1000)).to.equal(0);
    expect(besideSibling([{ ...result(1000), isQuiet: true }], 1000)).to.equal(undefined);
  });
});
