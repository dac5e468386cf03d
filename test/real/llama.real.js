import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { sharedPi } from "../support/hooks.js";
import { eventually } from "../support/processes.ts";
import { ROLES } from "../support/world.ts";
import { Server, SLOT_TOKENS, SLOTS } from "./server.js";

const QUESTION = "What is the capital of France?";
const TOO_LONG = "word ".repeat(SLOT_TOKENS);
const MAX_TURNS = 6;
const ENDLESS_TOKENS = 1500;

const ROLE = `---
model: local/brief
overrideSystemPrompt: true
tools: false
skills: false
contextFiles: []
budget: { maxTurns: ${MAX_TURNS} }
---
Be brief.
`;

function provider({ url }) {
  const model = (id, maxTokens, sampling) => ({ id, maxTokens, samplingParams: { temperature: 0, ...sampling } });
  return {
    baseUrl: `${url}/v1`,
    api: "openai-completions",
    apiKey: "none",
    models: [
      model("brief", 48),
      model("prose", 16, { tool_choice: "none" }),
      model("endless", ENDLESS_TOKENS, { ignore_eos: true }),
    ],
  };
}

const objectWith = (name, schema) => ({ type: "object", required: [name], properties: { [name]: schema } });
const sums = (count) => Array.from({ length: count }, (_, n) => `What is ${n} plus 1?`);
const countsOf = ({ input, output }) => ({ input, output });
const tokensOf = ({ input, output, cacheRead }) => input + output + cacheRead;

function totalOf(results) {
  const sum = (kind) => results.reduce((total, { accounting }) => total + (accounting?.[kind] ?? 0), 0);
  return { input: sum("input"), output: sum("output"), cacheRead: sum("cacheRead") };
}

function report(ours, theirs) {
  console.log(`      tokens in/out: ours ${ours.input}/${ours.output}, the server's ${theirs.input}/${theirs.output}`);
}

function expectSameCounts(ours, theirs) {
  report(ours, theirs);
  expect(countsOf(ours)).to.eql(countsOf(theirs));
}

describe("SmolLM2-135M on llama.cpp", () => {
  const server = new Server();
  before(() => server.start());
  after(() => server.kill());
  // The parent's model stays scripted, so that it makes the calls that each test names.
  const shared = sharedPi((world) => {
    const { providers } = JSON.parse(world.read("agent/models.json"));
    world.write("agent/models.json", { providers: { ...providers, local: provider(server) } });
    world.write(`${ROLES}/small.md`, ROLE);
  });

  /** A foreground run in full. However it ends, its counts must be the server's. */
  async function run(prompt, options) {
    const served = await server.meter();
    const { id } = await shared.pi.foreground({ prompt }, { role: "small", ...options });
    const detail = await shared.pi.inspect(id);
    expectSameCounts(detail.progress.accounting, await served());
    expect(detail.progress.accounting).not.to.have.property("estimated");
    return detail;
  }

  function batch(name, prompts) {
    const { world } = shared;
    const out = world.path(`${name}.out.jsonl`);
    const file = world.write(`${name}.jsonl`, jsonLines(prompts.map((prompt) => ({ prompt }))));
    const command = ["batch", file, "--out", out, "--role", "small", "--concurrency", String(SLOTS)];
    return {
      start: (...flags) => cli(world, [...command, ...flags]),
      lines: () => (existsSync(out) ? world.read(out).split("\n").slice(0, -1) : []),
      results: () => resultsIn(world.read(out)),
    };
  }

  describe("a run", () => {
    it("answers in the foreground", async () => {
      const { state, value } = await run(QUESTION);
      expect(state).to.equal("completed");
      expect(value).to.contain("Paris");
    });

    it("calls a tool, and then answers or is ended by its budget", async () => {
      const { id, state, value, error, progress } = await run("Read README.md", { tools: ["read"] });
      expect(progress.toolCalls[0]).to.include({ name: "read", state: "completed" });
      expect((await cli(shared.world, ["transcript", id])).stdout).to.contain("↳ A sample project.");
      // It usually goes on to read files that do not exist, but that turns on the processor's rounding.
      if (state === "completed") expect(value).to.match(/\w/);
      else {
        expect([error.code, progress.toolCalls.length]).to.eql(["BUDGET_EXHAUSTED", MAX_TURNS]);
        expect(error.message).to.contain("budget.maxTurns");
      }
    });

    it("gives structured output", async () => {
      const { state, value } = await run(QUESTION, { outputSchema: objectWith("city", { type: "string" }) });
      expect([state, value]).to.eql(["completed", { city: "Paris" }]);
    });

    it("fails, naming the field, when its result never fits", async () => {
      // No value fits this, even if the server constrains what the model writes.
      const outputSchema = objectWith("city", { type: "string", not: { type: "string" } });
      const { error } = await run(QUESTION, { outputSchema });
      expect(error.code).to.equal("RESULT_INVALID");
      expect(error.message).to.contain("/city");
    });

    it("fails, keeping its text, when it writes prose in place of a result", async () => {
      const outputSchema = objectWith("lines", { type: "integer" });
      const { error, partial } = await run("Write a poem.", { outputSchema, model: "local/prose" });
      expect(error.code).to.equal("RESULT_INVALID");
      expect(error.message).to.contain("never called workflow_result");
      expect(partial).to.match(/\w/);
    });

    it("fails with no retry when its prompt overflows the context", async () => {
      const { error, attempts } = await run(TOO_LONG, { retries: 2 });
      expect([error.code, attempts]).to.eql(["AGENT_FAILED", 1]);
      expect(error.message).to.contain(`exceeds the available context size (${SLOT_TOKENS} tokens)`);
    });

    it("stops in mid-stream, frees its slot, and estimates what it used", async () => {
      const served = await server.meter();
      const { n_decode_total: start } = await server.metrics();
      const id = await shared.pi.background({ prompt: "Tell a story." }, { role: "small", model: "local/endless" });
      await eventually(async () => (await server.metrics()).n_decode_total > start + 60);
      const { state, partial, progress } = await shared.pi.call("stop", { id });
      const { input, steps } = await served();
      report(progress.accounting, { input, output: steps });
      expect([state, progress.accounting.estimated]).to.eql(["stopped", true]);
      expect(partial).to.have.length.above(60);
      expect(steps, "the server went on writing").to.be.below(ENDLESS_TOKENS / 5);
      expect(progress.accounting.output).to.be.within(steps / 2, steps * 2);
    });

    it("fails, keeping its text, when the server dies in mid-stream", async () => {
      const { n_decode_total: start } = await server.idle();
      const id = await shared.pi.background({ prompt: "Tell a story." }, { role: "small", model: "local/endless" });
      await eventually(async () => (await server.metrics()).n_decode_total > start + 30);
      await server.kill();
      const { error, partial, progress } = await shared.pi.settled(id);
      await server.start();
      expect([error.code, progress.accounting.estimated]).to.eql(["AGENT_FAILED", true]);
      expect(partial).to.have.length.above(30);
    });
  });

  describe("a batch", () => {
    it("of 50 resumes after kill -9, and asks for no finished task again", async () => {
      const { start, lines, results } = batch("fifty", sums(50));
      const served = await server.meter();
      const first = start();
      await Promise.race([first, eventually(() => lines().length >= 20)]);
      first.kill("SIGKILL");
      expect((await first).signal).to.equal("SIGKILL");
      const finished = lines();

      const servedOnResuming = await server.meter();
      const { exitCode, stderr } = await start();
      expect(exitCode, stderr).to.equal(0);
      expect(results().map(({ key, state }) => [key, state])).to.eql(sums(50).map((_, n) => [n + 1, "completed"]));
      expect(results()).to.include.deep.members(finished.map((line) => JSON.parse(line)));

      // The output is rewritten from the store first, and the store may be a task or two ahead of the killed output.
      const settled = Number(/(\d+) already settled/.exec(stderr)[1]);
      expect(settled).to.be.within(finished.length, finished.length + SLOTS);
      const resumed = lines()
        .slice(settled)
        .map((line) => JSON.parse(line));
      expectSameCounts(totalOf(resumed), await servedOnResuming());
      report(totalOf(results()), await served());
    });

    it("goes on past a task that overflows the context", async () => {
      const { start, results } = batch("overflow", [TOO_LONG, ...sums(3)]);
      expect((await start()).exitCode).to.equal(1);
      expect(results().map(({ state }) => state)).to.eql(["failed", "completed", "completed", "completed"]);
    });

    it("refuses --max-cost before any request, and offers --max-tokens", async () => {
      const served = await server.meter();
      const { exitCode, stderr } = await batch("cost", sums(3)).start("--max-cost", "1");
      expect([exitCode, (await served()).steps]).to.eql([2, 0]);
      expect(stderr).to.contain("local/brief has no price").and.contain("--max-tokens");
    });

    it("stops within one request of --max-tokens, and goes on when that is raised", async () => {
      const { start, results } = batch("tokens", sums(12));
      const served = await server.meter();
      const cap = 600;
      const capped = await start("--max-tokens", String(cap));
      expect(capped.exitCode, capped.stderr).to.equal(1);
      expect(capped.stderr).to.contain("Raise --max-tokens");
      const highestBills = Math.max(...results().map((result) => tokensOf(totalOf([result]))));
      const spent = tokensOf(totalOf(results()));
      console.log(`      ${spent} tokens under a cap of ${cap}`);
      expect(spent).to.be.within(cap - highestBills, cap + highestBills);
      expect(results().at(-1).error.code).to.equal("BUDGET_EXHAUSTED");
      expect((await start("--max-tokens", String(cap * 10))).exitCode).to.equal(0);
      expectSameCounts(totalOf(results()), await served());
    });
  });
});
