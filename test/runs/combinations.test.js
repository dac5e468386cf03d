import { expect } from "chai";
import { playSeed } from "../support/combinations/play.ts";

describe("features in random combination, with kills, continues, retries, applies and prunes", () => {
  for (const seed of [1, 4, 6])
    it(`keep the bill, the turns, the edits and the restrictions: seed ${seed}`, async () => {
      expect(await playSeed(seed)).to.eql([]);
    });
});
