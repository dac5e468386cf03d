import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "chai";
import { CostCap } from "../../lib/batch/budget/cost-cap.ts";
import { MemorySpending } from "../../lib/batch/budget/spending.ts";
import { itKeepsToTheCap } from "../support/cost-cap.js";

const NOTHING = { cost: 0, tokens: 0 };

describe("a cost cap in memory", () => {
  itKeepsToTheCap(async () => [new MemorySpending(NOTHING, NOTHING, () => {})], { numRuns: 60, leastFinished: 6 });

  /** Has one request billed, then starts 20 tasks whose requests are not answered. */
  async function start(model, limits, cost) {
    const spending = new MemorySpending(NOTHING, NOTHING, () => {});
    const cap = new CostCap(spending, limits);
    const size = () => ({ model, input: 1000, maxOutput: 128_000, leastOutput: 16_384 });
    const { signal } = new AbortController();
    const bill = { message: { usage: { input: 1000, cost: { total: cost } } } };
    const first = cap.open("first");
    await first.send(async () => bill, size, signal);
    first.close(false);
    const outputLimits = [];
    const send = (loweredOutput) => new Promise(() => outputLimits.push(loweredOutput));
    for (let task = 0; task < 20; task++) void cap.open(`task-${task}`).send(send, size, signal);
    await nextTurn();
    return { outputLimits, held: spending.totals.held };
  }
  const priced = { provider: "p", id: "m", cost: { input: 4, output: 20 } };

  it("lowers output limits until its concurrency fits, and counts the request that has to wait", async () =>
    expect(await start(priced, { maxCostUsd: 5 }, 0.004)).to.eql({ outputLimits: Array(9).fill(16_384), held: 1 }));

  it("lowers no limit when it is far away", async () =>
    expect(await start(priced, { maxCostUsd: 500 }, 0.004)).to.eql({
      outputLimits: Array(20).fill(undefined),
      held: 0,
    }));

  it("reserves for a router with no price by its bills", async () => {
    const { outputLimits } = await start(
      { provider: "openrouter", id: "auto" },
      { maxCostUsd: 1, maxTokens: 1e9 },
      0.02,
    );
    expect(outputLimits.length).to.be.within(1, 3);
  });
});
