import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { eventually } from "../../support/processes.ts";
import { sharedSession, startSession } from "../../support/session.js";
import { bash, never } from "../../support/steps.ts";
import { POOL_SETTINGS, ROLES, SETTINGS } from "../../support/world.ts";

describe("the subagents command", () => {
  const t = sharedSession();
  const ids = {};
  const run = (...args) => cli(t.world, args);
  const json = async (...args) => JSON.parse((await run(...args, "--json")).stdout);
  before(async () => {
    ids.plain = (await t.pi.foreground(t.model.script(bash("echo hello"), "\x1b[2Jthe answer"), { label: "plain" })).id;
    ids.edit = (await t.pi.foreground(t.model.script(bash("touch made.txt"), "made"), { worktree: "w" })).id;
    ids.live = await t.pi.background(t.model.script(never));
  });

  it("has help for every command", async () => {
    for (const name of ["batch", "list", "show", "transcript", "apply", "discard", "prune", "doctor"]) {
      expect(await run(name, "--help"))
        .to.include({ exitCode: 0 })
        .and.have.property("stdout")
        .that.contains(`Usage: subagents ${name}`);
    }
  });

  it("lists, shows by prefix and prints a transcript", async () => {
    expect((await json("list")).map(({ id }) => id)).to.eql(Object.values(ids));
    expect((await run("list")).stdout).to.match(new RegExp(`^${ids.plain.slice(0, 8)} .* completed .* plain`));
    expect((await run("show", ids.plain.slice(0, 6))).stdout).to.match(/Value +the answer/);
    expect((await run("transcript", ids.plain)).stdout).to.contain("● bash echo hello\n  ↳ hello\n\n  the answer");
    expect(await run("show", "zz"))
      .to.include({ exitCode: 2 })
      .and.have.property("stderr")
      .that.matches(/^RUN_NOT_FOUND/);
  });

  it("prunes no live run, and changes only once they are applied", async () => {
    expect((await run("prune")).exitCode).to.equal(2);
    expect(await json("prune", "--older-than-days", "1")).to.eql({ removed: [], spared: [] });
    expect(await json("prune", "--keep", "0")).to.eql({ removed: [ids.plain], spared: [ids.edit] });
    expect((await run("apply", ids.edit.slice(0, 8))).stdout).to.contain("made.txt");
    expect(existsSync(t.world.path("project/made.txt"))).to.equal(true);
    expect((await json("prune", "--keep", "0")).removed).to.eql([ids.edit]);
    expect([(await json("list")).map(({ id }) => id), t.world.git("branch")]).to.eql([[ids.live], "* main"]);
  });

  it("retention prunes earlier conversations' runs, and not this one's or an unreported one", async () => {
    await t.pi.foreground({ prompt: "x" });
    await t.pi.quit();
    t.pi = await startSession(t.world);
    const own = [(await t.pi.foreground({ prompt: "x" })).id, (await t.pi.foreground({ prompt: "x" })).id];
    t.world.write(SETTINGS, { retention: { maxTerminalRuns: 1 } });
    own.push((await t.pi.foreground({ prompt: "x" })).id);
    await eventually(async () => (await t.pi.call("inspect", {})).length === 4);
    expect((await t.pi.call("inspect", {})).map(({ id }) => id)).to.eql([ids.live, ...own]);
  });

  it("doctor gives each role's model and tools, and fails on a broken file", async () => {
    const healthy = await run("doctor");
    expect(healthy.exitCode, healthy.stdout).to.equal(0);
    expect(healthy.stdout)
      .to.match(/✓ process worker +boots/)
      .and.match(/✓ role scout +mock\/main:medium; tools: read, bash/);
    t.world.write(`${ROLES}/broken.md`, "---\nmodel: nowhere\n---\n");
    expect((await json("doctor")).filter(({ status }) => status === "failed").map(({ name }) => name)).to.eql([
      "role broken",
    ]);
    t.world.write(POOL_SETTINGS, "{");
    expect(await run("doctor"))
      .to.include({ exitCode: 1 })
      .and.have.property("stdout")
      .that.matches(/✗ settings .*pi-subagent-pool\.json/);
  });

  it("answers a single run with its cost, holds it to --max-cost, and refuses in JSON", async () => {
    t.world.remove(POOL_SETTINGS);
    const dear = { ...bash("true"), usage: { input: 100_000, output: 0 } };
    const { error, cost } = await json("run", t.model.script(dear, dear, dear, "done").prompt, "--max-cost", "0.15");
    expect([error.code, cost.toFixed(2)]).to.eql(["BUDGET_EXHAUSTED", "0.20"]);
    const refusals = [await json("run", "x", "--role", "none"), await json("run", "--unknown")];
    expect(refusals.map(({ error }) => error.code)).to.eql(["UNKNOWN_AGENT_TYPE", "INVALID_METADATA"]);
  });
});

describe("the subagents command, before Pi has any model", () => {
  it(
    "refuses a run and a batch, and says how to get one",
    inWorld(async (world) => {
      world.remove("agent/models.json");
      world.write("project/tasks.jsonl", { prompt: "x" });
      for (const args of [
        ["run", "x"],
        ["batch", "tasks.jsonl"],
      ]) {
        const { exitCode, stderr } = await cli(world, args);
        expect(stderr).to.match(/UNKNOWN_MODEL.*no model selected.*\/login/);
        expect(exitCode).to.equal(2);
      }
    }),
  );
});
