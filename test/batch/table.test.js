import { once } from "node:events";
import { expect } from "chai";
import Papa from "papaparse";
import { readBatch } from "../../lib/batch/input/read-file.ts";
import { Table } from "../../lib/batch/output/table.ts";
import { cli } from "../support/cli.ts";
import { inOrder, never } from "../support/steps.ts";
import { World } from "../support/world.ts";

describe("a batch's spreadsheet", () => {
  let world;
  before(async () => {
    world = await World.create();
  });
  after(() => world.close());

  async function tableOf(input, outcomes) {
    const { source } = await readBatch(world.write("in", input), { prompt: "{{name}}" }, world.cwd);
    const table = await Table.open();
    for (const [at, outcome] of [...outcomes.entries()].reverse())
      if (outcome)
        await table.add({ position: at + 1, state: "completed", accounting: { cost: 0.1 + 0.2 }, ...outcome });
    await table.write(world.path("out.csv"), source.entries).finally(() => table.close());
    return Papa.parse(world.read("out.csv"), { skipEmptyLines: true }).data;
  }

  it("keeps the columns and their order, and tells apart those of one name", async () => {
    const error = { code: "TIMEOUT", message: "Slow." };
    const outcomes = [{ value: { name: "n", cost: 2, tags: ["t"] } }, { state: "failed", error }];
    expect(await tableOf("name,2025,State,,note,note,\na,1,TX,x,y,z,\nb,,,,,,\nc,,,,,,\n", outcomes)).to.eql([
      "name,2025,input.State,(column 4),note,note (column 6),state,value.name,value.cost,tags,error,cost".split(","),
      ["a", "1", "TX", "x", "y", "z", "completed", "n", "2", '["t"]', "", "0.3"],
      ["b", "", "", "", "", "", "failed", "", "", "", "TIMEOUT: Slow.", "0.3"],
      ["c", "", "", "", "", "", "pending", "", "", "", "", ""],
    ]);
  });

  it("keeps a formula as text wherever it is, and a cell within Excel's limit", async () => {
    const values = ["=1+1\n2", " @SUM(A1)", "-1+1", "+1", "-5", -5, `=${"😀".repeat(20_000)}`];
    const rows = await tableOf(
      JSON.stringify(values.map(() => ({ name: "=a", "=b": { c: 1 } }))),
      values.map((value) => ({ value })),
    );
    expect([rows[0], rows[1][0]]).to.eql([["name", "'=b.c", "state", "value", "error", "cost"], "'=a"]);
    expect(rows.slice(1, -1).map((row) => row[3])).to.eql(["'=1+1\n2", "' @SUM(A1)", "'-1+1", "'+1", "-5", "-5"]);
    expect(rows.at(-1)[3])
      .to.match(/^'=😀+…$/u)
      .and.have.length(32_767);
  });

  it("is written after an interruption and again in order after resuming, and over no other file", async () => {
    const slow = world.model.scriptFor("Say slow", inOrder(never, "late"));
    world.model.scriptFor("Say é", "=early");
    const batch = (...flags) =>
      cli(world, ["batch", "-", "--lines", "--prompt", "Say {{line}}", ...flags], { input: "slow\né\n" });
    const first = batch("--csv", "../table.csv");
    await Promise.all([slow.request(), once(first.stdout, "data")]);
    first.kill("SIGINT");
    await first;
    const [header, quick] = ["\uFEFFline,state,value,error,cost\r\n", `é,completed,"'=early",,0.00012\r\n`];
    expect(world.read("table.csv")).to.equal(`${header}slow,pending,,,\r\n${quick}`);
    expect((await batch("--csv", "README.md")).stderr).to.contain("README.md already exists");
    expect((await batch("--csv", "../table.csv")).exitCode).to.equal(0);
    expect(world.read("table.csv")).to.equal(`${header}slow,completed,late,,0.00012\r\n${quick}`);
  });
});
