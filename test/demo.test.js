import { expect } from "chai";
import { execa } from "execa";
import { PACKAGE } from "./support/world.ts";

describe("the demo", () => {
  it("runs to its end", async () => {
    const { stdout } = await execa(process.execPath, ["docs/demo/main.ts"], { cwd: PACKAGE, env: { NO_COLOR: "1" } });
    expect(stdout).to.match(/src\/cart\.js +completed .*initial value/);
    expect(stdout).to.match(/survey +completed .*src\/stock\.js:2/);
    expect(stdout).to.contain("was told: Just give me the line counts.");
    expect(stdout).to.match(/faulty +failed .*WORKER_CRASHED/);
    expect(stdout).to.match(/bystander +completed .*My notes: one, two\./);
    expect(stdout).to.contain("turns 1, 2, 3, 3, 4.");
    expect(stdout).to.contain("200 of 200 completed");
  });
});
