import { expect } from "chai";
import * as fc from "fast-check";
import { fitResult } from "../../lib/domain/fit.ts";

const sizeOf = (value) => Buffer.byteLength(JSON.stringify(value));

describe("fitting an answer into a tool result", () => {
  it("fits any answer, and keeps its ID and state", async () => {
    const long = fc
      .tuple(fc.string({ unit: "binary", maxLength: 8 }), fc.nat(20_000))
      .map(([text, times]) => text.repeat(times));
    const fields = {
      value: fc.oneof(long, fc.array(long, { maxLength: 3 })),
      partial: long,
      undelivered: fc.array(long, { maxLength: 16 }),
    };
    const property = fc.asyncProperty(fc.record(fields, { requiredKeys: [] }), (rest) => {
      const answer = { id: "an-id", state: "completed", ...rest };
      const shown = fitResult(answer, (id, file) => `${id}/${file}`);
      expect(sizeOf(shown)).to.be.at.most(50_000);
      expect(shown).to.include({ id: "an-id", state: "completed" });
      expect(shown.truncated).to.equal(sizeOf(answer) > 50_000 || undefined);
    });
    await fc.assert(property, { seed: 1, numRuns: 40 });
  });

  it("keeps the newest of a long list, and counts the rest", () => {
    const runs = Array.from({ length: 5000 }, (_, id) => ({ id, label: "x".repeat(50) }));
    const [notice, ...kept] = fitResult(runs);
    expect(sizeOf([notice, ...kept])).to.be.within(49_000, 50_000);
    expect(kept).to.eql(runs.slice(notice.omitted));
  });

  it("lists all of this conversation's runs, and only the newest few of the others", () => {
    const runsOf = (sessionId) => Array.from({ length: 50 }, (_, id) => ({ id, sessionId, label: "x".repeat(300) }));
    const [own, others] = [runsOf("own"), runsOf("other")];
    const [notice, ...kept] = fitResult([...own, ...others], undefined, "own");
    expect(notice.omitted).to.equal(39);
    expect(kept).to.eql([...own, ...others.slice(39)]);
  });
});
