import { existsSync } from "node:fs";
import { expect } from "chai";
import { jsonRows } from "../../../lib/batch/input/json-lines.ts";
import { readResults } from "../../../lib/batch/input/read-results.ts";
import { batchOf, resultsOf } from "../../batch/report/setting.js";
import { cli, jsonLines } from "../../support/cli.ts";
import { rejection } from "../../support/hooks.js";
import { bash } from "../../support/steps.ts";
import { World } from "../../support/world.ts";

const UNKNOWN = "00000000-0000-4000-8000-000000000000";
const indented = (items) => items.map((item) => `${JSON.stringify(item, null, 2)}\n`).join("");

describe("a batch's results as an argument", () => {
  let world;
  let whole;
  before(async () => {
    world = await World.create();
    const tasks = {
      edit: [bash("echo new > made"), "Made."],
      fail: [{ status: 400, text: "A refusal." }],
      idle: ["Nothing to do."],
    };
    await batchOf(world, tasks, { worktree: "work" })("--concurrency", "1");
    whole = resultsOf(world);
  });
  after(() => world.close());

  /** Runs a command whose last argument is a file with this text. */
  async function given(text, ...args) {
    const { exitCode, stdout, stderr } = await cli(world, [...args, world.write("given.jsonl", text), "--json"]);
    return { exitCode, output: JSON.parse(stdout), said: `${stdout}\n${stderr}` };
  }
  const outcomesOf = ({ output }) => output.map(({ outcome }) => outcome);

  it("may be cut down and indented", async () => {
    const cut = indented(whole.map(({ key, id }) => ({ key, id, error: null })));
    const report = (await given(cut, "report")).output;
    expect(report).to.eql((await given(jsonLines(whole), "report")).output);
    expect(report.totals).to.include({ completed: 2, failed: 1, unapplied: 1, tokens: 330 });
    expect(report.unchanged).to.eql(["idle"]);
    const { output: diffs } = await given(cut, "diff", "--from");
    expect(diffs.map(({ key }) => key)).to.eql(["edit"]);
    expect(diffs[0].diff).to.contain("+new");

    const ids = indented(whole.map(({ id }) => ({ id })));
    expect((await given(ids, "list", "--batch")).output).to.have.length(3);
    expect(outcomesOf(await given(ids, "apply", "--from"))).to.eql(["applied", "skipped", "unchanged"]);
    expect(world.read("project/made")).to.equal("new\n");
    expect(outcomesOf(await given(ids, "undo", "--from"))).to.eql(["undone", "unchanged", "unchanged"]);
    expect(existsSync(world.path("project/made"))).to.equal(false);
  });

  it("yields to the store, and stands in for a run that the store lacks", async () => {
    const [edit, fail, idle] = whole;
    const stale = { ...edit, state: "failed", error: fail.error, accounting: {}, changes: undefined };
    const lines = jsonLines([{ ...idle, id: UNKNOWN, position: 0 }, stale]);
    const { totals } = (await given(lines, "report")).output;
    expect(totals).to.include({ completed: 2, failed: 0, unapplied: 1, tokens: 330 });
    expect((await given(lines, "diff", "--from")).output.map(({ key }) => key)).to.eql(["edit"]);
    expect((await given(lines, "list", "--batch")).output).to.have.length(3);
    const discard = await given(lines, "discard", "--dry-run", "--from");
    expect(outcomesOf(discard)).to.eql(["unchanged", "discarded"]);
    expect(discard.exitCode, discard.said).to.equal(0);
  });

  it("is refused for an ID that the store does not know", async () => {
    const lines = jsonLines([{ id: whole[2].id }, { key: "typo", id: UNKNOWN, state: "completed" }]);
    for (const command of [["report"], ["list", "--batch"], ["diff", "--from"], ["apply", "--from"]]) {
      const { exitCode, said } = await given(lines, ...command);
      expect(said).to.match(new RegExp(`here is no run \\W+${UNKNOWN}`));
      expect(exitCode, said).to.equal(command[0] === "apply" ? 1 : 2);
    }
  });

  it("has each run once, by position, and names a line that is no result", async () => {
    const read = (text) => readResults(world.write("given.jsonl", text));
    const lines = whole.map(({ key, id, position }) => ({ key, id, position }));
    const again = { ...lines[0], id: lines[0].id.toUpperCase() };
    const keys = (await read(jsonLines([...lines.toReversed(), again]))).map(({ key }) => key);
    expect(keys).to.eql(["edit", "fail", "idle"]);
    for (const [text, message] of [
      [indented([lines[0], { id: "0000" }]), `line 6: "0000" is not a run's whole ID`],
      [jsonLines([{ key: "edit" }]), `line 1: it is not a batch's result, since it has no "id"`],
      [indented(lines).slice(0, -3), "line 11: it is not a batch's result, since it is not valid JSON"],
    ])
      expect((await rejection(read(text))).message).to.contain(message);
  });
});

describe("a series of JSON values", () => {
  it("is split at the ends of objects, whatever their strings hold", () => {
    const items = [{ text: 'a "}" and a \\', nested: [{}, { b: "{" }] }, { text: "}\n{" }];
    const text = indented(items) + jsonLines(items) + indented(items).replace(/^ +/gm, "");
    expect(Array.from(jsonRows(text), ({ data }) => data)).to.eql([...items, ...items, ...items]);
  });

  it("goes on after a broken line", () => {
    const rows = [...jsonRows('{"a":1\n{"a":2}\n')];
    expect(rows.map(({ data, problem }) => (problem ? "broken" : data))).to.eql(["broken", { a: 2 }]);
  });
});
