import { expect } from "chai";
import { sharedPi } from "../../support/hooks.js";
import { bash, echoTool } from "../../support/steps.ts";

describe("the five tools", () => {
  const t = sharedPi();

  it("are closed, portable and under 4,000 characters", async () => {
    const script = t.model.script("hello");
    await t.pi.prompt(script.prompt);
    const tools = (await script.request()).body.tools.filter((tool) => tool.function.name.startsWith("subagents_"));
    expect(tools.map((tool) => tool.function.name.slice(10))).to.eql(["run", "inspect", "steer", "stop", "retry"]);
    expect(JSON.stringify(tools).length).to.be.below(4000);
    expect(JSON.stringify(tools)).not.to.match(/"(const|anyOf|oneOf|allOf|\$ref|\$schema|propertyNames)"/);
    for (const { parameters } of tools.map((tool) => tool.function)) {
      expect(parameters.additionalProperties).to.equal(false);
      for (const property of Object.values(parameters.properties)) expect(property.type).to.be.a("string");
    }
  });

  it("run a child with the parent's tools in the parent's directory", async () => {
    const script = t.model.script(bash("pwd; cat README.md"), echoTool);
    const run = await t.pi.foreground(script);
    expect(run).to.eql({ id: run.id, state: "completed", value: `${t.world.cwd}\nA sample project.\n` });
    expect(script.requests[0].tools).to.eql(["bash", "edit", "read", "write"]);
  });

  it("pass on the parent's current model and thinking level", async () => {
    await t.pi.send({ type: "set_model", provider: "mock", modelId: "cheap" });
    await t.pi.send({ type: "set_thinking_level", level: "high" });
    expect((await t.world.childRequest(t.pi)).body).to.include({ model: "cheap", reasoning_effort: "high" });
  });

  it("stream a foreground run's progress", async () => {
    const from = t.pi.events.length;
    await t.pi.foreground(t.model.script({ thinking: "hmm", ...bash("true") }, "done"));
    const updates = t.pi.events.slice(from).filter(({ type }) => type === "tool_execution_update");
    expect(updates.map(({ partialResult }) => partialResult.details.progress.activity?.text)).to.include.members([
      "reasoning",
      "bash",
      "responding",
    ]);
  });

  it("take blank options as omitted", async () => {
    const blanks = { label: "", model: " ", role: "", worktree: "", outputSchema: {}, timeoutMs: null };
    expect((await t.pi.foreground(t.model.script("fine"), blanks)).value).to.equal("fine");
    expect(await t.pi.call("inspect", { id: "" })).to.be.an("array");
  });

  for (const [what, verb, args, message] of [
    [
      "an unknown option",
      "run",
      { prompt: "x", colour: "red" },
      /^INVALID_METADATA: "colour" is not known; use prompt, mode/,
    ],
    ["a missing prompt", "run", {}, /^INVALID_METADATA: prompt is required/],
    ["a blank prompt", "run", { prompt: " \n" }, /^INVALID_METADATA: prompt must not be blank/],
    [
      "a prompt past 1 MiB",
      "run",
      { prompt: "é".repeat(600_000) },
      /^INVALID_METADATA: prompt must be at most 1024 KiB.{0,99}$/,
    ],
    ["too many retries", "run", { prompt: "x", retries: 256 }, /retries must be a whole number from 0 to 255, not 256/],
    ["a zero timeout", "run", { prompt: "x", timeoutMs: 0 }, /timeoutMs must be a whole number of at least 1/],
    ["257 patterns", "run", { prompt: "x", skills: Array(257).fill("a") }, /skills must have at most 256 patterns/],
    ["a lone !", "run", { prompt: "x", tools: ["!"] }, /tools\.0 must be a name or a glob/],
    ["a steer past 256 KiB", "steer", { id: "x", message: "x".repeat(262_145) }, /message must be at most 256 KiB/],
    ["a path as an ID", "inspect", { id: "../../auth.json" }, /^RUN_NOT_FOUND: /],
    ["an unknown ID", "stop", { id: crypto.randomUUID() }, /^RUN_NOT_FOUND: /],
  ]) {
    it(`refuse ${what}`, async () => expect(await t.pi.refusal(verb, args)).to.match(message));
  }

  it("cut a long value, and name the file that has all of it", async () => {
    const value = '"語"\n'.repeat(30_000);
    const run = await t.pi.foreground(t.model.script(value));
    expect(Buffer.byteLength(JSON.stringify(run))).to.be.within(45_000, 50_000);
    expect(run.truncated).to.equal(true);
    expect(value.startsWith(run.value), value).to.equal(true);
    expect(JSON.parse(t.world.read(run.resultPath))).to.equal(value);
  });

  it("add the children's cost to the parent's exactly once", async () => {
    await t.pi.inspect((await t.pi.foreground(t.model.script(bash("true"), "done"))).id);
    const { data } = await t.pi.send({ type: "get_session_stats" });
    expect(data.tokens.input).to.equal(t.model.requestCount * 100);
    expect(data.cost).to.be.closeTo(t.model.requestCount * 120e-6, 1e-9);
  });
});
