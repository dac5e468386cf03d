import { expect } from "chai";
import { execa } from "execa";
import { PACKAGE } from "./support/world.ts";

describe("the demo", () => {
  it("prices, runs, holds back a cheat, repairs a conflict, takes an answer, and reports", async () => {
    const { stdout } = await execa(process.execPath, ["docs/demo/main.ts"], { cwd: PACKAGE, env: { NO_COLOR: "1" } });
    expect(stdout).to.match(/Projected.*15 of 16 completed, 1 failed.*NEEDS_INPUT.*repaired.*demo-report\.html/s);
    expect(stdout).to.match(/\$ subagents apply --from.*ledger\.js.*--include-flagged.*\$ subagents continue/s);
    expect(stdout).to.contain("15 files changed").and.contain('["EUR", "USD", "GBP"]');
  });
});
