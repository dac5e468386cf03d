import { expect } from "chai";
import { readBatch } from "../../lib/batch/input/read-file.ts";
import { parseTask } from "../../lib/batch/task.ts";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { rejection } from "../support/hooks.js";
import { call } from "../support/steps.ts";
import { ROLES, World } from "../support/world.ts";

describe("a batch's input", () => {
  let world;
  before(async () => {
    world = await World.create();
  });
  after(() => world.close());
  const tasksOf = async (name, content, flags = {}) => {
    const { source } = await readBatch(world.write(name, content), flags, world.cwd);
    return [...source.entries].map(({ read, place }, at) => ({ place, ...parseTask(read(), at + 1, source.defaults) }));
  };
  const prompts = async (content) =>
    (await tasksOf("in.csv", content, { prompt: "{{path}}: {{note}}" })).map(({ request }) => request.prompt);

  for (const [what, content] of Object.entries({
    plain: 'path,note\na.js,"x, é"\nb.js,y\n',
    "BOM, CRLF and empty rows": '\uFEFFpath,note\r\n\r\na.js,"x, é"\r\n,\r\nb.js,y',
    "semicolons and another letter case": "Path ; NOTE\na.js;x, é\nb.js;y\n",
    "tabs in UTF-16": Buffer.from("\uFEFFpath\tnote\r\na.js\tx, é\r\nb.js\ty\r\n", "utf16le"),
    "a title and a repeated header": 'Export,\npath,note\na.js,"x, é"\npath,note\nb.js,y\n',
  })) {
    it(`reads CSV with ${what}`, async () => expect(await prompts(content)).to.eql(["a.js: x, é", "b.js: y"]));
  }

  it("never expands a cell, and knows each row's line", async () => {
    const tasks = await tasksOf("in.csv", 'key,path\n\nk1,"{{key}}\n$&"\nk2,b\n', {
      prompt: "See {{path}}",
      label: "{{key}}!",
    });
    expect(tasks.map(({ place, key, request }) => [place, key, request.prompt, request.label])).to.eql([
      ["line 3", "k1", "See {{key}}\n$&", "k1!"],
      ["line 5", "k2", "See b", "k2!"],
    ]);
  });

  for (const [content, message] of [
    ["path,notes\na,b\n", /no column "note": line 1 has "path", "notes"/],
    ["name,kind\npath,note\na,b\n", /no column "path", "note": line 1/],
    ["path,note,size\na,1\n", /2 cells, and the header has 3/],
    ["path,note\n", /no rows below the header/],
    ["path,note\na,\nb,\n", /"note" is empty in every row/],
    ["path,note\na,b,c\n", /3 cells, and the header has 2/],
    ['path,note\na,"b\n', /unterminated/],
    ["path,note,Note\na,b,c\n", /two columns are called "note"/],
    [Buffer.from("path,note\na,é\n", "latin1"), /not UTF-8/],
  ]) {
    it(`refuses CSV with ${message}`, async () =>
      expect((await rejection(prompts(content))).message).to.match(message));
  }

  it("asks for --prompt when a CSV has no such column", async () => {
    expect((await rejection(tasksOf("in.csv", "path\na\n"))).message).to.contain("--prompt, such as 'Review {{path}}'");
  });

  it("lets a line override the flags, unless its field is blank", async () => {
    const tasks = await tasksOf(
      "in.jsonl",
      '\uFEFF{"Prompt":"a","model":"own"}\r\n\r\n{"prompt":"b","model":"","key":"k"}',
      { model: "flag" },
    );
    expect(tasks.map(({ key, request }) => [key, request.model])).to.eql([
      [1, "own"],
      ["k", "flag"],
    ]);
  });

  it("is all checked before anything is spent, and each fault names its line", async () => {
    const lines = [
      { prompt: "a", key: "k" },
      { prompt: "b", retries: -1 },
      { prompt: "c", key: "k" },
      { prompt: "d", role: "scot" },
    ];
    const { exitCode, stderr, stdout } = await cli(world, ["batch", "-"], { input: `${jsonLines(lines)}{broken\n` });
    expect([exitCode, stdout, world.model.requestCount]).to.eql([2, "", 0]);
    expect(stderr).to.match(
      /line 2: retries must .*\nline 3: the key "k" is also that of line 1.*\nline 4: .*scout.*\nline 5: .*JSON/,
    );
  });

  it("stops after the check with --dry-run, and says how workers are shared", async () => {
    const { exitCode, stderr } = await cli(world, ["batch", "-", "--dry-run", "--concurrency", "100"], {
      input: '{"prompt":"a"}',
    });
    expect([exitCode, world.model.requestCount]).to.eql([0, 0]);
    expect(stderr).to.contain("1 task; 100 at a time, 7 to a worker");
    for (const usage of [["--concurrency", "1025"], ["--retries", "many"], ["--colour"]]) {
      expect((await cli(world, ["batch", "-", ...usage], { input: '{"prompt":"a"}' })).exitCode).to.equal(2);
    }
  });

  it("warns of what would silently lift a restriction, before it spends", async () => {
    const role = world.write(`${ROLES}/slip.md`, "---\ntool: read\n---\n");
    const args = ["batch", "-", "--dry-run", "--role", "slip", "--tools", "read"];
    const { exitCode, stderr } = await cli(world, args, { input: '{"prompt":"a"}\n{"prompt":"b","retries":1}' });
    expect([exitCode, ...stderr.split("\n").slice(1)]).to.eql([
      0,
      `Warning: ${role}: "tool" is ignored. Did you mean tools?`,
      'Warning: The call restricts no tool, since all start enabled. To allow only its tools, write ["!*","read"].',
    ]);
  });

  for (const [flags, message] of [
    [["--out", "README.md"], /README.md already exists/],
    [["--out", "missing/out.jsonl"], /--out cannot be written/],
    [["--model", "mock/mian"], /^UNKNOWN_MODEL: The call names/],
  ]) {
    it(`refuses ${flags.join(" ")} in a dry run too`, async () => {
      const { exitCode, stderr } = await cli(world, ["batch", "-", "--dry-run", ...flags], { input: '{"prompt":"a"}' });
      expect(stderr).to.match(message);
      expect(exitCode).to.equal(2);
    });
  }

  it("applies the flags, with the user's own providers and extensions, and keeps standard output for results", async () => {
    const provider = {
      baseUrl: world.model.url,
      api: "openai-completions",
      apiKey: "k",
      models: [
        {
          id: "guest",
          name: "guest",
          input: ["text"],
          maxTokens: 99,
          contextWindow: 1e6,
          cost: { input: 0, output: 0 },
        },
      ],
    };
    world.write(
      "agent/extensions/noisy.js",
      `export default (pi) => { console.log("noise"); pi.registerProvider("visiting", ${JSON.stringify(provider)}); };`,
    );
    world.write("project/.pi/extensions/untrusted.js", "process.exit(7)");
    const script = world.model.scriptFor("Count a.js", call("workflow_result", { value: 3 }));
    const flags = [
      "--prompt",
      "Count {{path}}",
      "--model",
      "visiting/guest",
      "--tools",
      "!*,{read,ls}",
      "--output-schema",
      world.write("schema.json", { type: "integer" }),
    ];
    const { exitCode, stdout, stderr } = await cli(world, ["batch", "-", ...flags], { input: "path\na.js\n" });
    expect(exitCode, stderr).to.equal(0);
    expect(resultsIn(stdout)[0])
      .to.include({ key: 1, state: "completed", value: 3 })
      .and.have.keys("key", "id", "state", "value", "accounting", "position", "input");
    expect([script.requests[0].body.model, script.requests[0].tools]).to.eql(["guest", ["read", "workflow_result"]]);
    expect(stderr).to.match(/0\/1 done · 0 failed[\s\S]*1 of 1 completed/);
  });
});
