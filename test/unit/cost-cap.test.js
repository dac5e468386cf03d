import { MemorySpending } from "../../lib/batch/budget/spending.ts";
import { itKeepsToTheCap } from "../support/cost-cap.js";

const NOTHING = { cost: 0, tokens: 0 };

describe("a cost cap in memory", () => {
  itKeepsToTheCap(async () => [new MemorySpending(NOTHING, NOTHING, () => {})], { numRuns: 60, leastFinished: 6 });
});
