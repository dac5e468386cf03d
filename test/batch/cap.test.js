import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { ScriptedModel } from "../support/model.ts";
import { startSession } from "../support/session.js";
import { call, echoTool, inOrder, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const MEDIUM_THINKING = 8192;

describe("a batch's cap", () => {
  const batch = (world, prompts, ...flags) => {
    world.write("tasks.jsonl", jsonLines(prompts.map((prompt) => ({ prompt }))));
    return cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--runs-per-worker", "8", ...flags]);
  };
  const changeProvider = (world, change) => {
    const settings = JSON.parse(world.read("agent/models.json"));
    change(settings.providers.mock);
    world.write("agent/models.json", settings);
  };

  it(
    "counts prompts that have since been edited, until --fresh",
    inWorld(async (world, model) => {
      model.fallback = { text: "dear", usage: { input: 100_000, output: 0 } };
      const counts = [];
      for (const [word, ...flags] of [["a"], ["b"], ["c"], ["c", "--fresh"]]) {
        await batch(
          world,
          [1, 2, 3].map((n) => word + n),
          "--max-cost",
          "0.35",
          ...flags,
        );
        counts.push(model.requestCount);
      }
      expect(counts).to.eql([3, 4, 4, 7]);
    }),
  );

  it(
    "counts a request that a kill cut off",
    inWorld(async (world, model) => {
      const script = model.script(inOrder(never, "done"));
      const prompts = [`${script.prompt} ${"x".repeat(400_000)}`];
      const first = batch(world, prompts, "--max-tokens", "90000");
      await script.request();
      await cli(world, ["list"]);
      first.kill("SIGKILL");
      await first;
      expect((await batch(world, prompts, "--max-tokens", "90000")).stderr).to.contain("Raise --max-tokens");
      expect(script.requests).to.have.length(1);
    }),
  );

  it(
    "is refused in dollars for a model with no price, and holds in tokens",
    inWorld(async (world, model) => {
      world.write(
        "agent/models.json",
        world.read("agent/models.json").replaceAll('"input":1,"output":2', '"input":0,"output":0'),
      );
      const refused = await batch(world, ["a", "b", "c"], "--max-cost", "1", "--dry-run");
      expect(refused.exitCode).to.equal(2);
      expect(refused.stderr).to.match(/no price.*--max-tokens/);
      await batch(world, ["a", "b", "c"], "--max-tokens", "200");
      expect(model.requestCount).to.equal(2);
    }),
  );

  it(
    "refuses a nested run on a model with no price, as a budget in dollars refuses a launch",
    inWorld(async (world, model) => {
      changeProvider(world, ({ models }) => models.push({ id: "unpriced" }));
      world.write(POOL_SETTINGS, { maxDepth: 2 });
      const child = model.script("uncounted");
      const delegate = call("subagents_run", { mode: "foreground", model: "mock/unpriced", prompt: child.prompt });
      await batch(world, [model.script(delegate, echoTool).prompt], "--max-cost", "1");
      expect(world.read("out.jsonl")).to.contain("mock/unpriced has no price");
      world.write(POOL_SETTINGS, { budget: { maxCostUsd: 1 } });
      expect((await cli(world, ["run", child.prompt, "--model", "mock/unpriced"])).stderr).to.contain("has no price");
      expect(child.requests).to.have.length(0);
    }),
  );

  it(
    "lets a router that should report its bill try once, and refuses it when no bill comes",
    inWorld(async (world, model) => {
      const { mock } = JSON.parse(world.read("agent/models.json")).providers;
      world.write("agent/models.json", { providers: { mock, openrouter: { ...mock, models: [{ id: "router" }] } } });
      await batch(world, ["a", "b", "c"], "--max-cost", "1", "--model", "openrouter/router");
      expect(world.read("out.jsonl")).to.contain("openrouter/router has no price");
      expect(model.requestCount).to.equal(1);
    }),
  );

  it(
    "lowers a request's output limit, and gives the whole limit to a task that it has cut",
    inWorld(async (world, model) => {
      changeProvider(world, ({ models }) => {
        for (const entry of models) entry.maxTokens = 128_000;
      });
      const text = model.script({ text: "one ", finish: "length" }, "two");
      const thought = model.script(inOrder({ thinking: "hm", finish: "length" }, "three"));
      await batch(world, [text.prompt, thought.prompt], "--max-cost", "1");
      for (const { requests } of [text, thought])
        expect(requests.map(({ body }) => body.max_completion_tokens)).to.eql([16_384 + MEDIUM_THINKING, 128_000]);
      expect(resultsIn(world.read("out.jsonl")).map(({ value }) => value)).to.have.members(["one two", "three"]);
    }),
  );

  it(
    "halts at a bad key or a dead server with its tasks pending, and the same command goes on",
    inWorld(async (world, model) => {
      const prompts = Array.from({ length: 60 }, (_, n) => `Answer ${n}.`);
      model.fallback = { status: 401, text: "Incorrect API key" };
      const halted = await batch(world, prompts, "--retries", "3");
      expect(halted.exitCode, halted.stderr).to.equal(1);
      expect(halted.stderr).to.contain("Incorrect API key");
      expect(world.read("out.jsonl")).to.equal("");
      expect(model.requestCount).to.be.at.most(8);
      model.fallback = "ok";
      const models = world.read("agent/models.json");
      const gone = await new ScriptedModel().start();
      world.write("agent/models.json", models.replace(model.url, gone.url));
      gone.close();
      expect((await batch(world, prompts)).stderr).to.contain("ECONNREFUSED");
      expect(world.read("out.jsonl")).to.equal("");
      world.write("agent/models.json", models);
      expect((await batch(world, prompts)).exitCode).to.equal(0);
      expect(resultsIn(world.read("out.jsonl"))).to.have.length(60);
    }),
  );
});

describe("a run's accounts", () => {
  it(
    "estimate a cut stream, count a tool's usage once, and take no refusal for a turn",
    inWorld(async (world, model) => {
      world.write(
        "agent/extensions/paid.js",
        `export default (pi) => pi.registerTool({ name: "paid", label: "p", description: "p", parameters: { type: "object" },
          async execute(_id, { asks }, _signal, _update, { model, modelRegistry }) {
            const messages = [{ role: "user", content: "An aside.", timestamp: 0 }];
            const usage = asks ? (await modelRegistry.complete(model, { messages })).usage
              : { input: 7000, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 7000, cost: { total: 0.5 } };
            return { content: [], usage };
          } });`,
      );
      world.write("agent/settings.json", { retry: { enabled: true, baseDelayMs: 1 } });
      const pi = await startSession(world);
      const accountsOf = async (...steps) =>
        (await pi.inspect((await pi.foreground(model.script(...steps))).id)).progress.accounting;
      const cut = await accountsOf(inOrder({ text: "x".repeat(4000), end: "cut" }, "done"));
      expect([cut.estimated, cut.input > 500, cut.output > 1000]).to.eql([true, true, true]);
      expect(await accountsOf(call("paid"), call("paid", { asks: true }), "done"))
        .to.include({ input: 7400 })
        .and.not.have.property("estimated");

      world.write(POOL_SETTINGS, { budget: { maxTurns: 1 } });
      expect(
        (await pi.foreground(model.script(inOrder({ status: 529, text: "Overloaded" }, "at last")))).value,
      ).to.equal("at last");
      const tooLarge = model.script({ status: 429, text: "Request too large on tokens per min" });
      await pi.foreground(tooLarge, { retries: 2 });
      expect(tooLarge.requests).to.have.length(1);
    }),
  );
});
