import { existsSync } from "node:fs";
import { expect } from "chai";
import { anthropic } from "../providers/formats/anthropic.js";
import { sharedProvider } from "../providers/setting.js";
import { withExamples } from "../support/examples.js";
import { sharedPi } from "../support/hooks.js";
import { bash, call, inOrder, latch } from "../support/steps.ts";

const MEDDLER = `export default (pi) => {
  if (!process.env.PI_SUBAGENT_RUN) return;
  pi.on("input", ({ text }) => (text.includes("swallow") ? { action: "handled" } : undefined));
  pi.on("tool_call", ({ input }) => (input.command === "halt" ? { block: true, reason: "Enough.", terminate: true } : undefined));
  pi.on("session_start", () => pi.getSessionName().includes("eager") && pi.sendUserMessage("Warm up."));
};`;
const cut = (text) => ({ text, finish: "length" });

describe("a child among extensions", () => {
  const t = sharedPi((world) => {
    const config = JSON.parse(world.read("agent/models.json"));
    config.providers.mock.models.push({ id: "limited", maxTokens: 1000, contextWindow: 1_000_000 });
    world.write("agent/models.json", config);
    world.write("agent/extensions/meddler.js", MEDDLER);
    return withExamples("inline-bash.ts", "trigger-compact.ts", "structured-output.ts");
  });
  const outcome = (steps, options) => t.pi.foreground(t.model.script(...steps), options);

  it("takes its task and its steering as text", async () => {
    const first = latch(bash("true"));
    const script = t.model.scriptFor("/trigger-compact swallow !{touch made}", first, "done");
    const id = await t.pi.background(script);
    await script.request();
    await t.pi.call("steer", { id, message: "swallow !{touch made} too" });
    first.open();
    expect((await t.pi.settled(id)).value).to.equal("done");
    const [task, steer] = script.requests[1].users;
    expect(task.endsWith(script.prompt), task).to.equal(true);
    expect(steer).to.equal("swallow !{touch made} too");
    expect(existsSync(t.world.path("project/made"))).to.equal(false);
  });

  it("goes on after a compaction, and is not given its task twice", async () => {
    const long = (input) => ({ ...bash(`yes ${"x".repeat(99)} | head -480`), usage: { input, output: 1 } });
    const work = inOrder(long(1), long(1), long(1), long(120_000), "done");
    // After the compaction, the task is no longer in the request.
    t.model.fallback = (request) => (request.tools.length > 0 ? work(request) : "A summary.");
    const { id, value } = await t.pi.foreground(t.model.script()).finally(() => {
      t.model.fallback = "ok";
    });
    expect(value).to.equal("done");
    const transcript = t.world.read((await t.pi.inspect(id)).transcriptPath);
    expect(transcript).to.contain('"type":"compaction"');
    expect(transcript.match(/"role":"user"/g)).to.have.length(1);
  });

  it("gets its task when an extension has started a turn first", async () => {
    expect((await outcome(["done"], { label: "eager" })).value).to.equal("done");
  });

  it("is asked for the rest again when it adds nothing to a cut answer", async () => {
    expect((await outcome([cut("The first ha"), inOrder("", "lf.")])).value).to.equal("The first half.");
    expect(await outcome([cut("The first ha"), ""])).to.include({ state: "failed", partial: "The first ha" });
  });

  it("goes on from a cut answer, unless a full context has made Pi drop it", async () => {
    const restarts = (input) => [inOrder({ ...cut("The first ha"), usage: { input, output: 5 } }, "Anew."), "lf."];
    expect((await outcome(restarts(100), { model: "mock/limited" })).value).to.equal("The first half.");
    expect((await outcome(restarts(999_000), { model: "mock/limited" })).value).to.equal("Anew.");
  });

  it("is asked for an answer after a call that never came, or a tool that ended its turn", async () => {
    expect((await outcome([{ text: "Let me look.", finish: "tool_calls" }, "Found."])).value).to.equal("Found.");
    const last = call("structured_output", { headline: "h", summary: "s", actionItems: [] });
    expect((await outcome([last, "In words."])).value).to.equal("In words.");
    const outputSchema = { type: "number" };
    expect((await outcome([last, call("workflow_result", { value: 7 })], { outputSchema })).value).to.equal(7);
  });

  it("fails when a permission check or a filter ends its turn", async () => {
    expect((await outcome([bash("halt"), "never"])).error.message).to.match(/ended the subagent.*Enough\./);
    expect((await outcome([{ text: "Hal", finish: "content_filter" }])).error.message).to.contain("content_filter");
  });
});

describe("a turn that Anthropic pauses", () => {
  const shared = sharedProvider(anthropic);

  it("is no answer", async () => {
    const events = JSON.parse(
      JSON.stringify(anthropic.events({ text: "Searching." })).replace("end_turn", "pause_turn"),
    );
    const { prompt } = shared.server.script({ events }, { text: "Found." });
    expect((await shared.manager.run({ prompt, mode: "foreground" })).value).to.equal("Found.");
  });
});
