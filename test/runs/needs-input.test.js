import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli, resultsIn } from "../support/cli.ts";
import { sharedSession } from "../support/session.js";
import { bash, call, echoTool, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const ASKS = "NEEDS_INPUT: JSON or YAML?";
const ERROR = { code: "NEEDS_INPUT", message: "JSON or YAML?" };

describe("a subagent that cannot go on", () => {
  const t = sharedSession((world) => {
    world.write("agent/pi-extensible-workflows/roles/whole.md", "---\noverrideSystemPrompt: true\n---\nBe brief.");
  });
  beforeEach(() => void t.world.write(POOL_SETTINGS, {}));

  it("is told how to say so, unless its role replaces the system prompt", async () => {
    expect((await t.world.childRequest(t.pi)).system).to.contain("NEEDS_INPUT");
    expect((await t.world.childRequest(t.pi, { role: "whole" })).system).not.to.contain("NEEDS_INPUT");
  });

  it("fails with no retry or verify round, and goes on with its edits once it is answered", async () => {
    t.world.write(POOL_SETTINGS, { verify: "touch $HOME/verified" });
    const script = t.model.script(bash("echo half > half"), ASKS, bash("cat half"), echoTool);
    const { id, error, changes } = await t.pi.foreground(script, { worktree: "work", retries: 2 });
    expect(error).to.eql(ERROR);
    expect(changes.files).to.eql(["half"]);
    expect(script.requests).to.have.lengthOf(2);
    expect(existsSync(t.world.path("verified"))).to.equal(false);

    expect((await cli(t.world, ["wait", id])).stdout).to.contain(`subagents continue ${id.slice(0, 8)} 'YOUR ANSWER'`);
    expect((await cli(t.world, ["continue", id])).stderr).to.contain("Give your answer");
    expect((await cli(t.world, ["continue", id, "YAML"])).stdout.trim()).to.equal("half");
  });

  for (const [how, reply] of [
    ["in place of a structured result", ASKS],
    ["beside a structured result", { text: ASKS, ...call("workflow_result", { value: "unknown" }) }],
    ["as its structured result", call("workflow_result", { value: ASKS })],
  ])
    it(`may ask ${how}`, async () => {
      const script = t.model.script(reply);
      expect((await t.pi.foreground(script, { outputSchema: { type: "string" } })).error).to.eql(ERROR);
      expect(script.requests).to.have.lengthOf(1);
    });

  it("first reads the steering that came while it was asking", async () => {
    const asking = latch(ASKS);
    const script = t.model.script(asking, ({ users }) => `I used ${users.at(-1)}.`);
    const id = await t.pi.background(script);
    await script.request();
    await t.pi.call("steer", { id, message: "YAML" });
    asking.open();
    expect((await t.pi.settled(id)).value).to.equal("I used YAML.");
  });

  it("tells the run that started it how to answer", async () => {
    t.world.write(POOL_SETTINGS, { maxDepth: 2 });
    const start = call("subagents_run", { prompt: t.model.script(ASKS).prompt });
    const echo = ({ users }) => users.at(-1);
    const { value } = await t.pi.foreground(t.model.script(start, echo, echo));
    expect(value).to.match(/needs an answer \(NEEDS_INPUT\): "JSON or YAML\?".*subagents continue \w+ 'YOUR ANSWER'/);
  });

  it("neither halts a batch whose check is red, nor is resumed by it", async () => {
    const scripts = Array.from({ length: 7 }, () => t.model.script(ASKS));
    t.world.write("tasks.jsonl", scripts.map(({ prompt }) => JSON.stringify({ prompt })).join("\n"));
    const batch = ["batch", "../tasks.jsonl", "--worktree", "work", "--verify", "false", "--out", "../out.jsonl"];
    await cli(t.world, batch);
    await cli(t.world, batch);
    expect(resultsIn(t.world.read("out.jsonl")).map(({ error }) => error)).to.eql(scripts.map(() => ERROR));
    expect((await cli(t.world, ["apply", "--from", "../out.jsonl"])).stdout).to.contain("skipped. It needs input.");
    expect(scripts.map(({ requests }) => requests.length)).to.eql(scripts.map(() => 1));
  });
});
