import { expect } from "chai";
import * as fc from "fast-check";
import { mergePassing } from "../../lib/batch/merge/queue/search.ts";
import { TestResults } from "../../lib/batch/merge/queue/test-results.ts";

const range = (count) => [...Array(count).keys()];
const FLAKE = { trouble: "exited with 1", output: "connection reset" };
const BREAK = { trouble: "exited with 1", output: "a test failed" };

const SHARED = "shared";
const ownChecks = (tasks) => tasks.map((task) => `own ${task}`);

/**
 * Runs the queue's own search on numbered tasks. A tree is the list of its tasks. `isBroken` is given those tasks and
 * the check, and `isFlaky` the number of the execution, from 1.
 */
async function simulate(tasks, { isBroken = () => false, isFlaky = () => false, checksOf = () => [SHARED] }) {
  const seen = { merged: [], blamed: [], merges: 0, executions: 0, passed: new Set() };
  const results = new TestResults({
    async failuresOf({ tree, checks }) {
      const inTree = tree ? tree.split(",").map(Number) : [];
      return checks.flatMap((check) => {
        seen.executions++;
        if (isFlaky(seen.executions)) return [{ ...FLAKE, check }];
        if (isBroken(inTree, check)) return [{ ...BREAK, check }];
        seen.passed.add(check === SHARED ? tree : `${check} on ${tree}`);
        return [];
      });
    },
  });
  const stack = {
    size: () => seen.merged.length,
    async candidate(count) {
      const first = seen.merged.slice(0, count);
      return { tree: first.join(), checks: checksOf(first) };
    },
    treeWith: async (count, position) => [...seen.merged.slice(0, count), seen.merged[position]].join(),
    async merge(task) {
      seen.merges++;
      seen.blamed = seen.blamed.filter((other) => other !== task);
      seen.merged.push(task);
    },
    keep: (count) => seen.merged.splice(count),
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
    expect(apply).to.deep.include({ outcome: { kind: "passing" }, merged: range(4), executions: 2 });
    expect(apply.flaky).to.include(FLAKE);
  });

  it("blames nobody if the command always fails", async () => {
    const apply = await simulate(200, { isBroken: () => true });
    const outcome = { kind: "brokenWithout", failure: { ...BREAK, check: SHARED } };
    expect(apply).to.deep.include({ outcome, blamed: [], executions: 9 });
  });

  it("goes on if the command fails without any task only for want of changes", async () => {
    const apply = await simulate(8, { isBroken: (tasks) => tasks.length === 0 || holdsAny([0, 5])(tasks) });
    expect(apply).to.deep.include({ outcome: { kind: "passing" }, blamed: [0, 5], merged: [1, 2, 3, 4, 6, 7] });
  });

  it("executes each task's own check once, and twice if another task's fails", async () => {
    expect(await simulate(1000, { checksOf: ownChecks })).to.deep.include({ executions: 1000, blamed: [] });
    for (const culprit of [3, 500, 990]) {
      const isBroken = (tasks, check) => check === "own 500" && tasks.includes(culprit);
      const apply = await simulate(1000, { checksOf: ownChecks, isBroken });
      expect(apply.blamed).to.eql([culprit]);
      expect(apply.executions).to.be.below(2 * 1000 + 50);
    }
  });

  it("ends with a tree that passed the check of every task in it, whichever tasks break or need which", async () => {
    const pairs = fc.array(fc.tuple(fc.nat(11), fc.nat(11)), { maxLength: 5 });
    const property = fc.asyncProperty(pairs, pairs, async (breaks, needs) => {
      const isBroken = (tasks, check) =>
        breaks.some(([owner, other]) => check === `own ${owner}` && tasks.includes(other)) ||
        needs.some(([owner, other]) => check === `own ${owner}` && !tasks.includes(other));
      const { merged, blamed, passed } = await simulate(12, { checksOf: ownChecks, isBroken });
      expect([...passed]).to.include.members(ownChecks(merged).map((check) => `${check} on ${merged}`));
      expect([...merged, ...blamed]).to.have.members(range(12));
      expect([...breaks, ...needs].flat()).to.include.members(blamed);
    });
    await fc.assert(property, { seed: 1, numRuns: 300, includeErrorInReport: true });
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
