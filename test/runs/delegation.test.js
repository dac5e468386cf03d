import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../support/cli.ts";
import { sharedSession } from "../support/session.js";
import { bash, call, echoTool, inOrder, latch, never } from "../support/steps.ts";
import { POOL_SETTINGS, ROLES, SETTINGS } from "../support/world.ts";

const delegate = ({ prompt }, options) => call("subagents_run", { prompt, mode: "foreground", ...options });

describe("a child that delegates", () => {
  const t = sharedSession();
  beforeEach(() => {
    t.world.write(POOL_SETTINGS, { maxDepth: 2 });
    t.world.remove(SETTINGS);
  });

  it("passes on its restrictions, its worktree and no more depth, and answers for the cost", async () => {
    const inner = t.model.script(bash("touch inner; subagents run deeper"), echoTool);
    const outer = t.model.script(delegate(inner, { tools: ["*"] }), echoTool);
    const run = await t.pi.foreground(outer, { tools: ["!write"], worktree: "tree", label: "root" });
    expect(run.value).to.contain("may not delegate");
    expect([inner.requests[0].tools, run.changes.files]).to.eql([["bash", "edit", "read"], ["inner"]]);
    expect(existsSync(t.world.path("project/inner"))).to.equal(false);
    const charged = t.pi.events
      .filter(({ entry }) => entry?.type === "usage")
      .map(({ entry }) => [entry.note, entry.usage.input]);
    expect(charged).to.eql([["root", 400]]);
  });

  it("may do so from its shell, as far as its tools may", async () => {
    const script = () =>
      t.model.script(
        bash(`subagents run '${t.model.script("below").prompt}'; echo '{}' | subagents batch -`),
        echoTool,
      );
    expect((await t.pi.foreground(script())).value).to.match(/^below\n.*may not start a batch/);
    expect((await t.pi.foreground(script(), { tools: ["!subagents_*"] })).value).to.contain("may not delegate");
  });

  it("hears from its background runs before it completes", async () => {
    const late = latch("late");
    const outer = t.model.script(delegate(t.model.script(late), { mode: "background" }), "waiting", ({ users }) =>
      users.at(-1),
    );
    const id = await t.pi.background(outer);
    await (await outer.request(1)).closed;
    late.open();
    expect((await t.pi.settled(id)).value).to.match(/^Subagent "subagent" completed/);
  });

  it("shares the root's limit without waiting on it, and its budget", async () => {
    t.world.write(SETTINGS, { concurrency: 1 });
    expect((await t.pi.foreground(t.model.script(delegate(t.model.script("x")), echoTool))).value).to.contain(
      "concurrency limit",
    );
    t.world.remove(SETTINGS);
    t.world.write(`${ROLES}/frugal.md`, "---\nbudget: { maxTurns: 3 }\n---\n");
    const inner = t.model.script(...Array(9).fill(bash("true")));
    const run = await t.pi.foreground(t.model.script(delegate(inner)), { role: "frugal" });
    expect([run.error.code, inner.requests.length]).to.eql(["BUDGET_EXHAUSTED", 2]);
  });

  it("takes its runs with it when it is stopped, and controls no others", async () => {
    const other = await t.pi.background(t.model.script(never));
    const inner = t.model.script(never);
    const outer = t.model.script(call("subagents_stop", { id: other }), delegate(inner));
    const id = await t.pi.background(outer);
    await inner.request();
    expect(outer.requests[1].lastToolResult).to.contain("not one of yours");
    await t.pi.call("stop", { id });
    expect((await t.pi.call("inspect", {})).filter(({ parent }) => parent === id).map(({ state }) => state)).to.eql([
      "stopped",
    ]);
  });

  it("starts from the parent's conversation, with `context: fork`", async () => {
    t.world.write(`${ROLES}/twin.md`, "---\ncontext: fork\n---\n");
    await t.pi.calls([["bash", { command: "echo the parent saw this" }]]);
    const twin = await t.world.childRequest(t.pi, { role: "twin", tools: ["!*", "read"] });
    expect([twin.lastToolResult, twin.tools]).to.eql(["the parent saw this\n", ["read"]]);
    expect((await t.world.childRequest(t.pi)).lastToolResult).to.equal(undefined);
  });

  it("still binds its run when the user continues that one, and leaves its changes applicable", async () => {
    const inner = t.model.script(bash("echo one > nested"), "done");
    const more = t.model.script(bash("cat outer nested > both"), "done");
    const outer = t.model.script(bash("echo zero > outer"), delegate(inner, { worktree: "below" }), echoTool);
    const { id } = JSON.parse((await t.pi.foreground(outer, { tools: ["!write"], worktree: "tree" })).value);
    const continued = JSON.parse((await cli(t.world, ["continue", id, more.prompt, "--json"])).stdout);
    expect(more.requests[0].tools).to.eql(["bash", "edit", "read"]);
    expect(t.world.git("status", "--porcelain")).to.equal("");
    expect((await cli(t.world, ["apply", id, continued.id])).exitCode).to.equal(0);
    expect([t.world.read("project/nested"), t.world.read("project/both")]).to.eql(["one\n", "zero\none\n"]);
    t.world.git("clean", "--force");
  });

  it("finds its child's branch in its own repository, and can apply the child's changes there", async () => {
    const inner = t.model.script(bash("cat outer > nested"), "done");
    const branch = "$(git for-each-ref --format='%(refname)' 'refs/heads/subagent-taken-*')";
    const take = `git show ${branch}:nested > seen; subagents apply $(git log -1 --format=%s ${branch} | cut -d' ' -f4) --verify 'test -f nested'`;
    const outer = t.model.script(
      bash("echo zero > outer"),
      delegate(inner, { worktree: "taken" }),
      bash(take),
      echoTool,
    );
    const { changes, value } = await t.pi.foreground(outer, { worktree: "tree" });
    expect(changes.files, value).to.eql(["nested", "outer", "seen"]);
    expect(t.world.git("show", `${changes.branch}:seen`)).to.equal("zero");
  });

  it("still binds its run when that one is retried", async () => {
    const inner = t.model.script(inOrder({ status: 400 }, bash("touch retried")), "done");
    const outer = t.model.script(delegate(inner), echoTool);
    const { id } = JSON.parse((await t.pi.foreground(outer, { tools: ["!write"], worktree: "tree" })).value);
    expect((await t.pi.call("retry", { id })).changes.files).to.eql(["retried"]);
    expect([inner.requests[1].tools, t.world.git("status", "--porcelain")]).to.eql([["bash", "edit", "read"], ""]);
  });
});
