// The rules that a cost cap keeps to, whichever store holds its totals.
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "chai";
import * as fc from "fast-check";
import { CostCap } from "../../lib/batch/budget/cost-cap.ts";
import { PRICES } from "./world.ts";

const MODEL = { provider: "p", id: "m", cost: PRICES };
const MOST_OUTPUT = 8000;
const costOf = ({ input, output }) => (input * PRICES.input + output * PRICES.output) / 1e6;

/** Runs the tasks, each a list of requests, all at once and spread over the stores. A request is answered after `rounds` turns of the event loop. */
async function simulate(stores, maxCostUsd, tasks) {
  const caps = stores.map((store) => new CostCap(store, { maxCostUsd }));
  const seen = { billed: 0, completed: 0, inFlight: 0, widest: 0 };
  const send = (budget, { input, output, rounds = 1, waitsFor = 0 }) => {
    const sendRequest = async () => {
      seen.widest = Math.max(seen.widest, ++seen.inFlight);
      for (let round = 0; round < rounds || seen.widest < waitsFor; round++) await nextTurn();
      seen.inFlight--;
      seen.billed += costOf({ input, output });
      return { message: { usage: { input, output, cost: { total: costOf({ input, output }) } } } };
    };
    return budget.send(
      sendRequest,
      () => ({ model: MODEL, input, maxOutput: MOST_OUTPUT }),
      new AbortController().signal,
    );
  };
  const perform = async (requests, n) => {
    const budget = caps[n % caps.length].open(`task-${n}`);
    try {
      for (const request of requests) await send(budget, request).then(nextTurn);
      seen.completed++;
      budget.close(true);
    } catch (error) {
      expect(error.code).to.equal("BUDGET_EXHAUSTED");
      budget.close(false);
    }
  };
  await Promise.all(tasks.map(perform));
  return seen;
}

/** `newStores` resolves to one store for each process, all of one new batch. */
export function itKeepsToTheCap(newStores, { numRuns, leastFinished }) {
  it("is passed by no more than a tenth or one request, whatever the order of cheap and costly requests", async () => {
    const request = fc.record({
      input: fc.constantFrom(100, 5000, 200_000),
      output: fc.constantFrom(10, MOST_OUTPUT),
      rounds: fc.integer({ min: 1, max: 6 }),
    });
    const tasks = fc.array(fc.array(request, { minLength: 1, maxLength: 5 }), { minLength: 20, maxLength: 80 });
    const property = fc.asyncProperty(fc.constantFrom(0.1, 1, 5), tasks, async (cap, batch) => {
      const { billed, completed } = await simulate(await newStores(), cap, batch);
      expect(billed).to.be.at.most(Math.max(1.1 * cap, cap + Math.max(...batch.flat().map(costOf))));
      expect(completed === batch.length || billed >= cap - 1e-9, "it stopped short of the cap").to.equal(true);
    });
    await fc.assert(property, { seed: 5, numRuns });
  });

  const growing = Array(64).fill([1000, 13_000, 25_000, 37_000, 49_000].map((input) => ({ input, output: 10 })));
  it(`buys at least ${leastFinished} finished tasks, where eight would fit`, async () =>
    expect((await simulate(await newStores(), 1, growing)).completed).to.be.at.least(leastFinished));
  it("slows nothing when it is far away", async () => {
    // No request is answered until all have been sent.
    const tasks = Array(64).fill([{ input: 49_000, output: 10, waitsFor: 64 }]);
    expect((await simulate(await newStores(), 100, tasks)).widest).to.equal(64);
  });
}
