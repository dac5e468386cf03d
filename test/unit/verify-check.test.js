import { expect } from "chai";
import { VerifyCheck } from "../../lib/batch/verify-check.ts";

const FAILED = { state: "failed", error: { code: "VERIFY_FAILED", message: "It failed." } };
const PASSED = { state: "completed" };
const ROW = { verifyVariables: { PI_SUBAGENT_ROW_line: "a.ts" } };

/** Asks for twenty tasks at once, or one by one. Those that start end with `outcomeOf(n)`. The baseline is green. */
async function simulate(outcomeOf, { verification, retryFailed, isAtOnce }) {
  const check = new VerifyCheck();
  const seen = { started: 0, baselines: [] };
  const task = { plan: { settings: { verify: "check" }, repository: {}, verification }, retryFailed };
  const runBaseline = async (command) => void seen.baselines.push(command);
  const run = async () =>
    (await check.admit(task, runBaseline, new AbortController().signal))?.end(outcomeOf(seen.started++));
  if (isAtOnce) await Promise.all(Array.from({ length: 20 }, run));
  else for (let n = 0; n < 20; n++) await run();
  return { ...seen, isHalted: !!check.halt };
}

describe("the first tasks under a verify command", () => {
  it("halt a template's batch after five failures, with no baseline", async () => {
    const batch = await simulate(() => FAILED, { verification: ROW, isAtOnce: true });
    expect(batch).to.eql({ started: 5, baselines: [undefined], isHalted: true });
  });

  it("halt a batch whose command passes in an untouched worktree too", async () => {
    expect(await simulate(() => FAILED, {})).to.eql({ started: 5, baselines: ["check"], isHalted: true });
  });

  it("halt nothing once one has passed, or when they are retried for having failed", async () => {
    const onePasses = (n) => (n === 4 ? PASSED : FAILED);
    expect(await simulate(onePasses, { verification: ROW, isAtOnce: true })).to.include({
      started: 20,
      isHalted: false,
    });
    expect(await simulate(() => FAILED, { verification: ROW, retryFailed: true })).to.include({ started: 20 });
  });
});
