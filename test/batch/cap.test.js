import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "chai";
import * as fc from "fast-check";
import { Cap } from "../../lib/batch/budget/cost-cap.ts";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { ScriptedModel } from "../support/model.ts";
import { call, inOrder, never } from "../support/steps.ts";
import { POOL_SETTINGS, PRICES } from "../support/world.ts";

const MODEL = { provider: "p", id: "m", cost: PRICES };
const MOST_OUTPUT = 8000;
const costOf = ({ input, output }) => (input * PRICES.input + output * PRICES.output) / 1e6;

/** Runs the tasks, each a list of requests, all at once. A request is answered after `rounds` turns of the event loop. */
async function simulate(maxCostUsd, tasks) {
  const nothing = { cost: 0, tokens: 0 };
  const cap = new Cap({ maxCostUsd }, nothing, nothing, () => {});
  const seen = { billed: 0, completed: 0, inFlight: 0, widest: 0 };
  const send = (budget, { input, output, rounds = 1 }) => {
    const sendRequest = async () => {
      seen.widest = Math.max(seen.widest, ++seen.inFlight);
      for (let round = 0; round < rounds; round++) await nextTurn();
      seen.inFlight--;
      seen.billed += costOf({ input, output });
      return { message: { usage: { input, output, cost: { total: costOf({ input, output }) } } } };
    };
    return budget.send(
      sendRequest,
      () => ({ model: MODEL, input, mostOutput: MOST_OUTPUT }),
      new AbortController().signal,
    );
  };
  const perform = async (requests) => {
    const budget = cap.open();
    try {
      for (const request of requests) await send(budget, request).then(nextTurn);
      seen.completed++;
      budget.close(true);
    } catch (error) {
      expect(error.code).to.equal("BUDGET_EXHAUSTED");
      budget.close(false);
    }
  };
  await Promise.all(tasks.map(perform));
  return seen;
}

describe("a batch's cap", () => {
  it("is passed by no more than a tenth or one request, whatever the order of cheap and dear", async () => {
    const request = fc.record({
      input: fc.constantFrom(100, 5000, 200_000),
      output: fc.constantFrom(10, MOST_OUTPUT),
      rounds: fc.integer({ min: 1, max: 6 }),
    });
    const tasks = fc.array(fc.array(request, { minLength: 1, maxLength: 5 }), { minLength: 20, maxLength: 80 });
    const property = fc.asyncProperty(fc.constantFrom(0.1, 1, 5), tasks, async (cap, batch) => {
      const { billed, completed } = await simulate(cap, batch);
      expect(billed).to.be.at.most(Math.max(1.1 * cap, cap + Math.max(...batch.flat().map(costOf))));
      expect(completed === batch.length || billed >= cap - 1e-9, "it stopped short of the cap").to.equal(true);
    });
    await fc.assert(property, { seed: 5, numRuns: 60 });
  });

  const growing = Array(64).fill([1000, 13_000, 25_000, 37_000, 49_000].map((input) => ({ input, output: 10 })));
  it("buys finished tasks", async () => expect((await simulate(1, growing)).completed).to.be.at.least(6));
  it("slows nothing when it is far away", async () => expect((await simulate(100, growing)).widest).to.equal(64));

  const batch = (world, prompts, ...flags) => {
    world.write("tasks.jsonl", jsonLines(prompts.map((prompt) => ({ prompt }))));
    return cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--runs-per-worker", "8", ...flags]);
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
      expect([refused.exitCode, /no price.*--max-tokens/.test(refused.stderr)]).to.eql([2, true]);
      await batch(world, ["a", "b", "c"], "--max-tokens", "200");
      expect(model.requestCount).to.equal(2);
    }),
  );

  it(
    "halts at a bad key or a dead server with its tasks pending, and the same command goes on",
    inWorld(async (world, model) => {
      const prompts = Array.from({ length: 60 }, (_, n) => `Answer ${n}.`);
      model.fallback = { status: 401, text: "Incorrect API key" };
      const halted = await batch(world, prompts, "--retries", "3");
      expect([halted.exitCode, halted.stderr.includes("Incorrect API key"), world.read("out.jsonl")]).to.eql([
        1,
        true,
        "",
      ]);
      expect(model.requestCount).to.be.at.most(8);
      model.fallback = "ok";
      const models = world.read("agent/models.json");
      const gone = await new ScriptedModel().start();
      world.write("agent/models.json", models.replace(model.url, gone.url));
      gone.close();
      expect([(await batch(world, prompts)).stderr.includes("ECONNREFUSED"), world.read("out.jsonl")]).to.eql([
        true,
        "",
      ]);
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
      const pi = await world.startPi();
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
