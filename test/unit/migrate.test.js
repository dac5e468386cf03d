import { expect } from "chai";
import { wasCutShort } from "../../lib/domain/states.ts";
import { migrateClaim, migrateRecord, migrateSummary } from "../../lib/store/database/migrate.ts";

const recordWith = (fields) => ({
  id: "run",
  state: "failed",
  progress: { state: { tools: ["read"] }, accounting: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: 2 } },
  ...fields,
});
const migrated = (fields, earlier) => migrateRecord(recordWith(fields), () => earlier);

describe("data from the first release", () => {
  it("says that a batch's cap cut a run short, so that the run is resumed", () => {
    const messages = ["The batch reached its cost cap. Raise it.", "The run reached its cap of 2 turns."];
    const records = messages.map((message) => migrated({ error: { code: "BUDGET_EXHAUSTED", message } }));
    expect(records.map(wasCutShort)).to.eql([true, false]);
  });

  it("holds a nested run to the tools that it had", () => {
    const { inherited } = migrated({ parent: "above" });
    expect(inherited).to.deep.include({ from: "above", depth: 1, maxDepth: 1 });
    expect(inherited.limits[0].tools).to.eql(["!*", "read"]);
  });

  it("says which earlier changes a continuation started from", () => {
    const earlier = recordWith({ checkout: { base: "base", saved: "first" } });
    const includes = (base) => migrated({ continues: "earlier", checkout: { base } }, earlier).checkout.includes;
    expect(includes("base")).to.eql([{ id: "earlier", saved: "first" }]);
    expect(includes("another")).to.eql([]);
  });

  it("says that a resumed run is on the same task, without reference to a time", () => {
    expect(migrated({ promptedSince: 5 }))
      .to.include({ isSameTask: true })
      .and.not.have.property("promptedSince");
  });

  it("gets the cost that its summaries lacked", () => {
    expect(migrateSummary({ id: "run" }, () => recordWith({})).cost).to.equal(2);
  });

  it("counts no tokens for a claim that recorded none, and takes over its batch's mark of pruning", () => {
    expect(migrateClaim({ earlierCost: 1 }, () => true)).to.eql({ earlierCost: 1, earlierTokens: 0, wasPruned: true });
  });
});
