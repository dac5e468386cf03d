import { expect } from "chai";
import { rejection } from "../support/hooks.js";
import { anthropic } from "./formats/anthropic.js";
import { bedrock } from "./formats/bedrock.js";
import { codexSse, codexWebSocket } from "./formats/codex.js";
import { gemini } from "./formats/gemini.js";
import { responses } from "./formats/responses.js";
import { SIGNATURE, USAGE } from "./server.js";
import { PRICES, sharedProvider, stopInMidStream } from "./setting.js";

const FORMATS = {
  "Anthropic Messages": anthropic,
  "OpenAI Responses": responses,
  "Codex over SSE": codexSse,
  "Codex over a WebSocket": codexWebSocket,
  Gemini: gemini,
  Bedrock: bedrock,
};
const COST = Object.entries(USAGE).reduce((sum, [kind, tokens]) => sum + (tokens * PRICES[kind]) / 1e6, 0);
const SHORTEST_PAUSE_MS = 500;
const DONE = { text: "done" };

for (const [name, format] of Object.entries(FORMATS)) {
  describe(name, () => {
    const shared = sharedProvider(format);
    const batchOf = (scripts, options) => {
      const tasks = scripts.map(({ prompt }) => ({ prompt, retries: 2 }));
      return Array.fromAsync(shared.manager.batch(tasks, { concurrency: 1, ...options }));
    };
    const counts = (scripts) => scripts.map(({ requests }) => requests.length);

    it("thinks, calls a tool and answers, and its cache reads are counted", async () => {
      const { server, manager, world } = shared;
      const call = { name: "read", args: { path: "README.md" } };
      const script = server.script(
        { thinking: "I should look.", call },
        { thinking: "Now I know.", text: "A sample." },
      );
      const { id } = await manager.run({ prompt: script.prompt, mode: "foreground" });
      const { value, error, progress, transcriptPath } = await manager.inspect({ id });
      expect(value ?? error).to.equal("A sample.");
      expect(script.requests[1].body).to.contain("A sample project.");
      expect(world.read(transcriptPath)).to.contain('"thinking":"I should look."').and.contain(SIGNATURE);
      const { cost, ...tokens } = progress.accounting;
      expect(tokens).to.eql({ input: 200, output: 80, cacheRead: 1800, cacheWrite: 0 });
      expect(cost).to.be.closeTo(2 * COST, 1e-9);
    });

    it("loses its connection at a stop, and what it had written is estimated", async () => {
      const text = "word ".repeat(400);
      const { run } = await stopInMidStream(shared, text);
      const { estimated, input, output, cost } = run.progress.accounting;
      expect([run.state, estimated]).to.eql(["stopped", true]);
      expect(input).to.be.at.least(USAGE.input);
      expect(output).to.be.within(300, 800);
      expect(cost).to.be.above((output * PRICES.output) / 1e6);
    });

    for (const [what, refusal] of Object.entries(format.errors.wait)) {
      it(`pauses a batch, at no cost, for ${what}`, async () => {
        const script = shared.server.script(refusal, DONE);
        const [{ id, value, error, accounting }] = await batchOf([script]);
        expect(value ?? error).to.equal("done");
        const [refused, passed] = script.requests;
        expect(passed.at - refused.at).to.be.above((refusal.waitMs ?? SHORTEST_PAUSE_MS) - 10);
        expect((await shared.manager.inspect({ id })).attempts).to.equal(1);
        expect(accounting).to.include(USAGE).and.not.have.property("estimated");
      });
    }

    for (const [what, refusal] of Object.entries(format.errors.request)) {
      it(`fails one task, with no retry, for ${what}`, async () => {
        const scripts = [shared.server.script(refusal), shared.server.script(DONE)];
        const [failed, next] = await batchOf(scripts);
        expect([failed.state, next.value, counts(scripts)]).to.eql(["failed", "done", [1, 1]]);
        expect(failed.error.message).to.contain(refusal.words);
        expect(failed.accounting.cost).to.equal(0);
      });
    }

    for (const [what, refusal] of Object.entries(format.errors.account)) {
      it(`halts a batch, which can be resumed, for ${what}`, async () => {
        const scripts = [shared.server.script(refusal, DONE), shared.server.script(DONE)];
        const { message } = await rejection(batchOf(scripts, { name: what }));
        expect(message).to.contain("The batch halted").and.contain(refusal.words);
        expect(counts(scripts)).to.eql([1, 0]);
        const reset = /It resets at (\S+Z)/.exec(message)?.[1];
        if (refusal.resetsInMs)
          expect(Date.parse(reset) - Date.now(), message).to.be.closeTo(refusal.resetsInMs, 90_000);
        else expect(reset).to.equal(undefined);
        expect((await batchOf(scripts, { name: what })).map(({ value }) => value)).to.eql(["done", "done"]);
      });
    }
  });
}
