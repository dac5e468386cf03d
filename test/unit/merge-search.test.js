import { expect } from "chai";
import * as fc from "fast-check";
import { mergePassing } from "../../lib/merge/search.ts";
import { TestResults } from "../../lib/merge/test-results.ts";

const range = (count) => [...Array(count).keys()];
const FLAKE = { trouble: "exited with 1", output: "connection reset" };
const BREAK = { trouble: "exited with 1", output: "a test failed" };

/**
 * Runs the queue's own search on numbered tasks. A tree is the list of its tasks. `isBroken` is given those tasks, and
 * `isFlaky` the number of the execution, from 1.
 */
async function simulate(tasks, { isBroken = () => false, isFlaky = () => false }) {
  const seen = { merged: [], blamed: [], merges: 0, executions: 0, passed: new Set() };
  const results = new TestResults({
    async failureOf(tree, runCount) {
      seen.executions++;
      if (isFlaky(seen.executions)) return FLAKE;
      if (isBroken(seen.merged.slice(0, runCount))) return BREAK;
      seen.passed.add(tree);
    },
  });
  const stack = {
    size: () => seen.merged.length,
    tree: async (count) => seen.merged.slice(0, count).join(),
    async merge(task) {
      seen.merges++;
      seen.merged.push(task);
    },
    blame(position) {
      const [culprit] = seen.merged.splice(position);
      seen.blamed.push(culprit);
      return culprit;
    },
  };
  const outcome = await mergePassing(range(tasks), stack, results);
  return { ...seen, outcome, flaky: results.flaky };
}

const holdsAny = (culprits) => (tasks) => culprits.some((culprit) => tasks.includes(culprit));

describe("the search for the runs that break a merged result", () => {
  it("executes the command once if all is well", async () => {
    expect(await simulate(200, {})).to.deep.include({ executions: 1, merges: 200, blamed: [], flaky: undefined });
  });

  it("is wrong in under 1% of applies with 200 tasks, five culprits and 2% flaky executions", async () => {
    const APPLIES = 1000;
    const sample = (arbitrary, numRuns) => fc.sample(fc.noBias(arbitrary), { seed: 33, numRuns });
    const dice = await sample(fc.integer({ min: 1, max: 100 }), 70 * APPLIES);
    const choices = await sample(fc.subarray(range(200), { minLength: 5, maxLength: 5 }), APPLIES);
    const totals = { wrong: 0, flaky: 0, executions: 0 };
    for (const culprits of choices) {
      const apply = await simulate(200, { isBroken: holdsAny(culprits), isFlaky: () => dice.pop() <= 2 });
      if (apply.outcome.kind === "passing") expect(apply.passed).to.include(apply.merged.join());
      if (apply.outcome.kind !== "passing" || apply.blamed.join() !== culprits.join()) totals.wrong++;
      if (apply.flaky) totals.flaky++;
      totals.executions += apply.executions;
    }
    expect(totals.wrong / APPLIES).to.be.below(0.01);
    expect(totals.flaky / APPLIES, "the share of applies that met a flake").to.be.above(0.3);
    expect(totals.executions / APPLIES).to.be.below(60);
  });

  it("blames only the culprits, wherever two executions are flaky", async () => {
    for (const first of range(25)) {
      for (const second of range(first)) {
        const isFlaky = (execution) => execution === first || execution === second;
        const apply = await simulate(12, { isBroken: holdsAny([3, 8]), isFlaky });
        expect(apply.blamed, `executions ${second} and ${first}`).to.eql([3, 8]);
        expect(apply.passed).to.include("0,1,2,4,5,6,7,9,10,11");
      }
    }
  });

  it("takes tasks that mend a failing command despite a flake, and keeps the flake's output", async () => {
    const apply = await simulate(4, {
      isBroken: (tasks) => !tasks.includes(3),
      isFlaky: (execution) => execution === 1,
    });
    expect(apply).to.deep.include({ outcome: { kind: "passing" }, merged: range(4), executions: 2, flaky: FLAKE });
  });

  it("blames nobody if the command always fails", async () => {
    const apply = await simulate(200, { isBroken: () => true });
    expect(apply).to.deep.include({ outcome: { kind: "brokenWithout", failure: BREAK }, blamed: [], executions: 6 });
  });

  it("finds any set of culprits with at most three merges for each task", async () => {
    const property = fc.asyncProperty(fc.subarray(range(60)), async (culprits) => {
      const apply = await simulate(60, { isBroken: holdsAny(culprits) });
      expect(apply).to.deep.include({ blamed: culprits, flaky: undefined });
      expect(apply.merged).to.eql(range(60).filter((task) => !culprits.includes(task)));
      expect(apply.merges).to.be.at.most(3 * 60);
    });
    await fc.assert(property, { seed: 1, numRuns: 200, includeErrorInReport: true });
  });

  it("merges at most 15 times as often for ten times the tasks, with one in ten at fault", async () => {
    for (const offset of range(10)) {
      const isBroken = (tasks) => tasks.some((task) => task % 10 === offset);
      const few = await simulate(20, { isBroken });
      const many = await simulate(200, { isBroken });
      expect(many.merges / few.merges, `from task ${offset}`).to.be.at.most(15);
    }
  });
});
