import { existsSync } from "node:fs";
import { expect } from "chai";
import { sharedPi } from "../support/hooks.js";
import { eventually } from "../support/processes.ts";
import { bash, call, echoTool, latch } from "../support/steps.ts";
import { PACKAGE } from "../support/world.ts";

const EXTENSION = `
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
export default (pi) => {
  const tool = (name, run) => pi.registerTool({
    name, label: name, description: name, parameters: { type: "object", properties: {} },
    execute: async (_id, _args, _signal, _update, context) => ({ content: [{ type: "text", text: run(context) }] }),
  });
  tool("start_job", () => (spawn("sleep", ["60"], { stdio: "ignore" }), "End your turn, and you will be woken."));
  tool("count_models", ({ modelRegistry }) => ["classifier", "image"].map((type) => modelRegistry.getModelsOfType(type, "openrouter").length).join());
  pi.registerCommand("launch", { handler: async (prompt, extensionContext) => {
    const { createSubagentManager } = await import("${PACKAGE}/dist/index.js");
    const manager = createSubagentManager({ notify: (run) => writeFileSync("outcome", run.error?.message ?? run.state) });
    await manager.run({ prompt }, { extensionContext });
  } });
};`;

describe("a child, like its parent", () => {
  const t = sharedPi((world) => {
    world.write("agent/extensions/sample.js", EXTENSION);
    const { providers } = JSON.parse(world.read("agent/models.json"));
    const cost = { input: 5, output: 25, cacheRead: 0.5, cacheWrite: 6.25 };
    providers.mock.models.push({ id: "cached", promptCache: { short: 11 }, cost, contextWindow: 1e6 });
    world.write("agent/models.json", { providers });
    return { env: { OPENROUTER_API_KEY: "unused" } };
  });

  it("locks and guards the file that Pi's tools really use", async () => {
    for (const name of ["@types/a", "no\u00a0break/a"]) {
      t.world.write(`project/${name}`, "old");
      const script = t.model.script(
        bash(`rm -r '${name.slice(0, -2)}'; ln -s "$HOME"/proj*/'${name.slice(0, -2)}' .`),
        call("write", { path: name, content: "new" }),
        "done",
      );
      await t.pi.foreground(script, { worktree: "work" });
      expect(t.world.read("project", name)).to.equal("old");
    }
  });

  it("keeps its cache warm through a long command, at a cost but not as a turn", async () => {
    const long = { ...bash("until [ -e warmed ]; do sleep 0.1; done"), usage: { input: 150_000, output: 1 } };
    const script = t.model.script(long, "done");
    const answer = t.pi.foreground(script, { model: "mock/cached" });
    await (await script.request(1)).closed;
    t.world.write("project/warmed", "");
    const { id, value } = await answer;
    const { progress } = await t.pi.inspect(id);
    const { turns } = JSON.parse(t.world.read(`agent/subagents/${id}/status.json`));
    expect([value, turns]).to.eql(["done", 2]);
    expect(progress.accounting.input).to.be.at.least(300_000);
  });

  it("finds decision and image models", async () => {
    const { value } = await t.pi.foreground(t.model.script(call("count_models"), echoTool));
    expect(value).to.match(/^[1-9]\d*,[1-9]/);
  });

  it("is told that nothing will wake it, at no extra turn", async () => {
    const script = t.model.script(call("start_job"), "done");
    await t.pi.foreground(script);
    expect(script.requests.map(({ users }) => users.join().includes("nothing will wake you"))).to.eql([false, true]);
  });

  it("gets no error for a result that matches a loose pattern", async () => {
    const properties = {
      price: { type: "number", multipleOf: 0.01 },
      code: { type: "string", pattern: "^[\\w-.]+\\-$" },
    };
    const result = { price: 19.99, code: "a.b-" };
    const { id, value } = await t.pi.foreground(t.model.script(call("workflow_result", result)), {
      outputSchema: { type: "object", properties },
    });
    expect(value).to.eql(result);
    expect(t.world.read((await t.pi.inspect(id)).transcriptPath)).not.to.contain('"isError":true');
  });

  it("goes on after /new, if an extension's own manager has it", async () => {
    const first = latch(bash("true"));
    const script = t.model.script(first, "done");
    await t.pi.send({ type: "prompt", message: `/launch ${script.prompt}` });
    await script.request();
    await t.pi.send({ type: "new_session" });
    first.open();
    await eventually(() => existsSync(t.world.path("project/outcome")) && t.world.read("project/outcome"));
    expect(t.world.read("project/outcome")).to.equal("completed");
  });
});
