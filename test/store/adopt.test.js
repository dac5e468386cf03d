import { readdirSync } from "node:fs";
import { expect } from "chai";
import { sharedSession } from "../support/session.js";

describe("runs that pi-extensible-workflows stored", () => {
  const t = sharedSession();
  const store = (status, files = {}) => {
    const id = crypto.randomUUID();
    const all = {
      status: { id, startedAt: Date.now(), ...status },
      request: { prompt: "x", mode: "background" },
      ...files,
    };
    for (const [name, content] of Object.entries(all))
      t.world.write(`agent/subagents/${id}/${name}.json`, `${JSON.stringify(content)}\n`);
    return id;
  };
  const contentsOf = (id) =>
    readdirSync(t.world.path("agent/subagents", id)).map((name) => [name, t.world.read("agent/subagents", id, name)]);
  const goneOwner = { pid: 2 ** 22 + 1, processStart: 1, token: "t" };

  it("open with their value, transcript and older accounting", async () => {
    const attemptDetails = [{ session: { locator: { sessionFile: "/sessions/child.jsonl" } } }];
    const usage = { tokens: { input: 900, output: 120, cacheRead: 0, cacheWrite: 0, total: 1020 }, cost: 0.004 };
    const run = await t.pi.inspect(
      store({ state: "completed", attemptDetails, usage, systemPrompt: "secret" }, { result: { ok: true } }),
    );
    expect(run)
      .to.deep.include({ value: { ok: true }, transcriptPath: "/sessions/child.jsonl" })
      .and.not.have.any.keys("usage", "systemPrompt");
    expect(run.progress.accounting).to.include({ input: 900, cost: 0.004 });
  });

  it("retry, from a request older than 5.6 too, and stay unchanged", async () => {
    const script = t.model.script("again");
    const request = {
      prompt: script.prompt,
      mode: "foreground",
      thinking: "high",
      role: { name: "reviewer", model: "mock/cheap" },
    };
    const id = store({ state: "failed" }, { request, failure: { code: "SHELL_FAILED", message: "old trouble" } });
    const before = contentsOf(id);
    expect((await t.pi.inspect(id)).error.code).to.equal("SHELL_FAILED");
    expect((await t.pi.call("retry", { id })).value).to.equal("again");
    expect(script.requests[0].body).to.include({ model: "cheap", reasoning_effort: "high" });
    expect(contentsOf(id)).to.eql(before);
  });

  it("are reconciled only when their owner has gone", async () => {
    const interrupted = store({ state: "running", owner: goneOwner });
    const finished = store({ state: "running", owner: goneOwner }, { result: "saved" });
    const reused = store({ state: "running", owner: { pid: process.pid }, startedAt: 1000 });
    const live = store({ state: "running", owner: { pid: process.pid } });
    store({ state: "sideways" });
    const states = Object.fromEntries((await t.pi.call("inspect", {})).map(({ id, state }) => [id, state]));
    expect(states).to.include({
      [interrupted]: "failed",
      [finished]: "completed",
      [reused]: "failed",
      [live]: "running",
    });
    expect(await t.pi.refusal("stop", { id: live })).to.contain(`pid ${process.pid}`);
    t.world.write(`agent/subagents/${live}/result.json`, '"later"');
    t.world.write(`agent/subagents/${live}/status.json`, { id: live, state: "completed", startedAt: 1 });
    expect((await t.pi.inspect(live)).value).to.equal("later");
  });
});
