import { expect } from "chai";
import * as fc from "fast-check";
import { projectRate, projectSum } from "../../lib/batch/projection.ts";

const [TASKS, BATCHES] = [200, 400];
const integers = await fc.sample(fc.noBias(fc.integer({ min: 1, max: 2 ** 30 - 1 })), { seed: 7, numRuns: 200_003 });
const uniforms = integers.map((n) => n / 2 ** 30);
let drawn = 0;
const uniform = () => uniforms[drawn++ % uniforms.length];
const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());

describe("a projection from a sample", () => {
  for (const [name, cost] of Object.entries({
    "log-normal costs, with σ 1": () => Math.exp(normal()),
    "log-normal costs, with σ 1.5": () => Math.exp(1.5 * normal()),
    "Pareto costs, with α 1.5": () => uniform() ** (-1 / 1.5),
    "one task in twenty costing twenty times more": () => (uniform() < 0.05 ? 20 : 1) * (0.5 + uniform()),
  })) {
    for (const size of [5, 10, 30]) {
      // A fifth of such samples hold no dear task, and nothing in them shows that one exists.
      const isBlind = size === 30 && name.startsWith("one task in twenty");
      it(`covers ${isBlind ? "eight" : "nine"} batches in ten for ${name}, from ${size} tasks`, () => {
        const batches = Array.from({ length: BATCHES }, () => {
          const costs = Array.from({ length: TASKS }, cost);
          const { low, high } = projectSum(costs.splice(0, size), TASKS - size);
          const actual = costs.reduce((a, b) => a + b);
          return { isCovered: low <= actual && actual <= high, width: high / actual };
        });
        const coverage = batches.filter(({ isCovered }) => isCovered).length / BATCHES;
        const width = batches.map(({ width }) => width).sort((a, b) => a - b)[BATCHES / 2];

        expect(coverage).to.be.at.least(isBlind ? 0.8 : 0.9);
        // A range that covers by being huge would be of no use.
        expect(width).to.be.below(size === 5 || isBlind ? 5 : 4);
      });
    }
  }

  it("does not take a small sample's passes for certainty", () => {
    expect(projectRate(5, 5).low).to.be.closeTo(0.5655, 0.001);
    expect(projectRate(0, 10).high).to.be.closeTo(0.2775, 0.001);
  });
});
