import { expect } from "chai";
import { readBatch } from "../../lib/batch/input/read-file.ts";
import { summary } from "../../lib/batch/output/wording.ts";
import { count, newTally } from "../../lib/batch/progress.ts";
import { parseTask } from "../../lib/batch/task.ts";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { rejection } from "../support/hooks.js";
import { World } from "../support/world.ts";

const result = (position, path, faults) => ({
  key: path,
  id: `run of ${path}`,
  ...(faults ? { state: "completed", value: { faults } } : { state: "failed", error: { code: "TIMEOUT" } }),
  accounting: { cost: 1 },
  position,
  input: { "file.path": path },
});
/** In the order of settling. */
const FOUND = [result("4", "d", ["three"]), result(2, "b"), result(1, "a", ["one", { two: 2 }]), result(3, "c", [])];

describe("a batch's stages", () => {
  let world;
  before(async () => {
    world = await World.create();
  });
  after(() => world.close());
  const tasksOf = async (name, content, flags) => {
    const { source } = await readBatch(world.write(name, content), flags, world.cwd);
    return [...source.entries].map(({ read, key, input }, at) => ({ ...parseTask(read(), key ?? at + 1), input }));
  };
  const prompts = async (...args) => (await tasksOf(...args)).map(({ request }) => request.prompt);

  for (const [what, name, content, flags, expected] of [
    [
      "JSON Lines",
      "in.jsonl",
      '\uFEFF{"a":{"b":1}}\r\n\r\n{"A":{"B":[true]}}',
      { prompt: "{{ a.b }}" },
      ["1", "[true]"],
    ],
    ["an array", "in", '[\n {"a":["x"]},\n {"a":["{{a}}"]}\n]', { prompt: "{{a.0}}" }, ["x", "{{a}}"]],
    ["plain values", "in.json", '["x", 12345678901234567891]', { prompt: "{{item}}" }, ["x", "12345678901234567891"]],
    ["one object", "in.json", '{\n"files": ["x", "y"]\n}', { prompt: "{{item}}", each: "{{files}}" }, ["x", "y"]],
    ["data with a state", "in", '{"key":"k","state":"failed"}', { prompt: "{{state}}" }, ["failed"]],
    ["lines", "in.csv", 'a, "b\r\n\r\n{"c":1}\n', { prompt: "{{line}}", lines: true }, ['a, "b', '{"c":1}']],
    ["a column with a dot", "in", "[id],a.b\n1,x\n", { prompt: "{{[id]}} {{a.b}}" }, ["1 x"]],
    ["groups of lines", "in", "a\nb\nc", { prompt: "{{rows.line}}", lines: true, group: 2 }, ["a\nb", "c"]],
    ["a group below a title", "in.csv", "Export,\na,b\n1,2\n", { prompt: "{{rows}}", group: 2 }, ['{"a":"1","b":"2"}']],
    ["a stage that had nothing to do", "in.jsonl", "", { prompt: "{{rows}}", group: 2 }, []],
    ["an array of tasks", "in.json", '[{"prompt":"{{a}}"}]', {}, ["{{a}}"]],
  ]) {
    it(`reads ${what}`, async () => expect(await prompts(name, content, flags)).to.eql(expected));
  }

  for (const [content, flags, message] of [
    ['{"a":{"b":1}}', { prompt: "{{a.c}}" }, /no "a\.c"\. Nearest: a\.b/],
    ['{"a":1}', { prompt: "{{a}}", label: "{{constructor}}" }, /no "constructor"/],
    ['{"a":null}', { prompt: "See {{a}}" }, /"a" is empty/],
    ['{"a":"x"}', { prompt: "{{item}}", each: "a" }, /"a" must be a list, not "x"/],
    ['{"a":1}', { prompt: "{{a}}", group: 2 }, /Write {{rows}}, or {{rows\.a}}/],
    ['{"a":1}', { prompt: "{{rows}}", group: 0 }, /group must be/],
    ['[\n{"a":1},\n]', { prompt: "{{a}}" }, /JSON.*or the file one array/s],
    ["a,b\n1,2", { prompt: "{{item}}", each: "a" }, /only JSON rows/],
    ["a\nb", { prompt: "{{line}}" }, /give --lines/],
    ["a\nb", { lines: true }, /--lines needs --prompt/],
    [jsonLines(FOUND), {}, /a batch's result\. Give --prompt/],
  ]) {
    it(`refuses with ${message}`, async () =>
      expect((await rejection(prompts("in", content, flags))).message).to.match(message));
  }

  it("makes a task for each element, in the first input's order, and carries the row on without its list", async () => {
    const templates = { prompt: "Fix {{item}} in {{input.file.path}}", label: "{{key}}!", worktree: "w-{{key}}" };
    const tasks = await tasksOf("in", jsonLines(FOUND), { ...templates, each: "value.faults" });
    expect(tasks.map(({ key, request }) => [key, request.prompt, request.label, request.worktree])).to.eql([
      ["a#1", "Fix one in a", "a!", "w-a"],
      ["a#2", 'Fix {"two":2} in a', "a!", "w-a"],
      ["d#1", "Fix three in d", "d!", "w-d"],
    ]);
    expect(tasks[2].input).to.eql({ ...FOUND[0], value: {}, item: "three" });
  });

  it("gathers results without their bookkeeping", async () => {
    expect((await prompts("in", jsonLines(FOUND), { prompt: "{{rows}}", group: 2 }))[1]).to.equal(
      '{"key":"d","value":{"faults":["three"]},"input":{"file.path":"d"}}',
    );
  });

  it("gives the share of all input tokens that came from a cache", () => {
    const tally = newTally();
    count(
      { state: "completed", accounting: { input: 10, cacheRead: 0, cacheWrite: 90, output: 500 } },
      undefined,
      tally,
    );
    count({ state: "failed", accounting: { input: 0, cacheRead: 300, cacheWrite: 0, output: 500 } }, undefined, tally);
    const progress = { ...tally, total: 2, spent: { cost: 1, tokens: 1400 } };
    expect(summary(progress, 0, { source: { entries: [] }, settings: {} })).to.contain(
      " 75% of the input tokens were cached.",
    );
  });

  it("tells a slip in a template once, and spends nothing", async () => {
    const { exitCode, stderr } = await cli(world, ["batch", "-", "--prompt", "{{value.fault}}"], {
      input: jsonLines(FOUND),
    });
    expect([exitCode, world.model.requestCount]).to.eql([2, 0]);
    expect(stderr).to.match(
      /line 3: there is no "value.fault". Nearest: value.faults.*\nThe same in line 4, line 1.\nNothing/,
    );
  });

  it("counts the skipped rows, and pays only for what is new when the stage before it has run again", async () => {
    const stage = (rows) =>
      cli(world, ["batch", "-", "--each", "value.faults", "--prompt", "Fix {{item}}", "--out", "../out.jsonl"], {
        input: jsonLines(rows),
      });
    const first = await stage(FOUND);
    expect([first.exitCode, world.model.requestCount]).to.eql([0, 3]);
    expect(first.stderr).to.match(/3 of 3 completed.* 0% of the input tokens were cached\. 1 row skipped/);
    const second = await stage([FOUND[2], result(2, "b", ["new"]), result(4, "d", ["newer", "three"])]);
    expect([second.exitCode, world.model.requestCount]).to.eql([0, 5]);
    expect(resultsIn(world.read("out.jsonl")).map(({ key, position, input }) => [key, position, input.item])).to.eql([
      ["a#1", 1, "one"],
      ["a#2", 2, { two: 2 }],
      ["b#1", 3, "new"],
      ["d#1", 4, "newer"],
      ["d#2", 5, "three"],
    ]);
  });
});
