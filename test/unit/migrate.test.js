import { expect } from "chai";
import { wasCutShort } from "../../lib/batch/task.ts";
import { migrateClaim, migrateRecord, migrateSummary } from "../../lib/store/migrate.ts";

const recordWith = (fields, input = 0) => ({
  id: "run",
  state: "failed",
  progress: { accounting: { input, output: 0, cacheRead: 0, cacheWrite: 0, cost: 2 } },
  ...fields,
});

describe("data from the first release", () => {
  it("says that a batch's cap cut a run short, so that the run is resumed", () => {
    const capped = recordWith({
      error: { code: "BUDGET_EXHAUSTED", message: "The batch reached its cost cap. Raise it." },
    });
    const own = recordWith({ error: { code: "BUDGET_EXHAUSTED", message: "The run reached its cap of 2 turns." } });
    expect([capped, own].map(migrateRecord).map(wasCutShort)).to.eql([true, false]);
  });

  it("does not have a killed run's turns counted a second time", () => {
    const [counted, fresh] = [100, 0].map((input) => migrateRecord(recordWith({ state: "running" }, input)));
    expect(counted.countedUntil).to.be.above(Date.now());
    expect(fresh.countedUntil).to.equal(undefined);
  });

  it("gets the cost that its summaries lacked", () => {
    expect(migrateSummary({ id: "run" }, () => recordWith({})).cost).to.equal(2);
  });

  it("counts no tokens for a claim that recorded none", () => {
    expect(migrateClaim({ earlierCost: 1 })).to.eql({ earlierCost: 1, earlierTokens: 0 });
  });
});
