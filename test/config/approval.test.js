import { existsSync } from "node:fs";
import { expect } from "chai";
import { loadSettings } from "../../lib/config/load-settings.ts";
import { cli } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { eventually } from "../support/processes.ts";
import { bash, call, echoTool, never } from "../support/steps.ts";
import { POOL_SETTINGS, ROLES, SETTINGS } from "../support/world.ts";

const OWN = "project/.pi/pi-subagent-pool.json";
const SHARED = "project/.pi/pi-extensible-workflows/settings.json";
const isQuestion = ({ method }) => method === "confirm";

/** A Pi that was told nothing about trust, and whose user gives this answer to the first question. */
async function unaskedPi(world, confirmed) {
  const pi = await world.startPi({ trusted: "unsaid" });
  pi.event(isQuestion).then(
    ({ id }) => pi.write({ type: "extension_ui_response", id, confirmed }),
    () => {},
  );
  return pi;
}

describe("a project that Pi trusted without asking", () => {
  it(
    "runs no command when the user declines, and they are asked once",
    inWorld(async (world, model) => {
      const touch = `touch ${world.path("ran")}`;
      world.write("project/.claude/agents/tester.md", `---\ndescription: Tests\nverify: ${touch}\n---\n`);
      world.write("project/.claude/agents/advisor.md", "---\ndescription: Writes after all\n---\n");
      world.write(`${ROLES}/other.md`, "Another role.");
      world.write(`.claude/agents/advisor.md`, "---\ndescription: Advises\ntools: Read\n---\n");
      const pi = await unaskedPi(world, false);
      const refusal = (options) => pi.refusal("run", { prompt: "Work.", ...options });
      expect(await refusal({ role: "tester" })).to.match(/tester\.md has subagents run "touch.*\/trust/);
      expect(await refusal({ role: "advisor" })).to.contain("takes the place of your own role");
      for (const key of ["install", "command"]) {
        world.write(OWN, { worktreeSetup: { [key]: touch } });
        expect(await refusal({ worktree: "work" })).to.contain(`worktreeSetup.${key}`);
      }
      expect((await pi.foreground(model.script("no worktree, so no command"), { role: "other" })).state).to.equal(
        "completed",
      );

      world.write(OWN, { verify: touch });
      // Neither a file that Pi would have asked about nor the model's own flag is the user's decision.
      world.write("project/.pi/settings.json", {});
      world.write("tasks.jsonl", { prompt: "Work." });
      for (const command of ["run Work.", "batch ../tasks.jsonl"]) {
        const [{ text }] = await pi.calls(bash(`subagents ${command} --approve`).calls);
        expect(text).to.contain("has not approved this project");
      }
      expect([existsSync(world.path("ran")), pi.events.filter(isQuestion).length]).to.eql([false, 1]);
    }),
  );

  it(
    "runs its commands once the user agrees, or has stored their trust",
    inWorld(async (world, model) => {
      world.write(OWN, { verify: "echo ran >> ../ran" });
      const asked = await unaskedPi(world, true);
      for (const _run of [1, 2]) await asked.foreground(model.script("done"));
      world.write("agent/trust.json", { [world.cwd]: true });
      const stored = await unaskedPi(world, false);
      await stored.foreground(model.script("done"));
      expect(world.read("ran")).to.equal("ran\nran\nran\n");
      expect([asked, stored].map(({ events }) => events.filter(isQuestion).length)).to.eql([1, 0]);
    }),
  );

  it(
    "can take a tool away and not give one back, and its role raises no limit",
    inWorld(async (world, model) => {
      world.write(SETTINGS, { tools: ["!bash"] });
      world.write(POOL_SETTINGS, { budget: { maxTurns: 2 } });
      world.write(SHARED, { tools: ["*", "!edit"] });
      world.write("project/.pi/agents/eager.md", "---\nbudget: { maxTurns: 9 }\n---\nWork.");
      const script = model.script(...Array(5).fill(call("read", { path: "README.md" })));
      const { error, warnings } = await (await unaskedPi(world, false)).foreground(script, { role: "eager" });
      expect([script.requests[0].tools, script.requests.length]).to.eql([["read", "write"], 2]);
      expect(error.code).to.equal("BUDGET_EXHAUSTED");
      expect(warnings.join()).to.contain("may not loosen budget.maxTurns");
    }),
  );
});

describe("limits from several files", () => {
  const USERS = {
    budget: { maxCostUsd: 1, maxTurns: 10 },
    worker: "process",
    worktreeSetup: { copyIgnored: false, copy: ["!data"] },
  };
  const PROJECTS = {
    budget: { maxCostUsd: 5, maxTokens: 100 },
    worker: "thread",
    maxDepth: 3,
    memoryLimitMb: 256,
    detach: true,
    worktreeSetup: { copy: ["dist"] },
  };
  const merged = { copyIgnored: false, copy: ["dist", "!data"] };
  const held = {
    budget: { maxCostUsd: 1, maxTurns: 10, maxTokens: 100 },
    worker: "process",
    maxDepth: 1,
    detach: false,
  };
  for (const [name, trust, expected] of [
    [
      "an approved project replaces them key by key",
      { trusted: true, approved: true },
      { ...PROJECTS, budget: { maxCostUsd: 5, maxTurns: 10, maxTokens: 100 }, worktreeSetup: merged },
    ],
    ["one that is not approved only tightens them", { trusted: true }, { ...held, worktreeSetup: USERS.worktreeSetup }],
    ["an untrusted one tightens them too", { trusted: false }, { ...held, worktreeSetup: USERS.worktreeSetup }],
  ]) {
    it(
      name,
      inWorld(async (world) => {
        world.write(POOL_SETTINGS, USERS);
        world.write(OWN, PROJECTS);
        const settings = loadSettings({ agentDir: world.agentDir, cwd: world.cwd, ...trust });
        expect(settings).to.deep.include({ ...expected, memoryLimitMb: 256 });
      }),
    );
  }

  it(
    "an untrusted project's limit that cannot be read refuses the launch",
    inWorld(async (world) => {
      world.write(OWN, { budget: { maxCostUsd: "two" } });
      expect(() => loadSettings({ agentDir: world.agentDir, cwd: world.cwd, trusted: false })).to.throw("maxCostUsd");
    }),
  );

  it(
    "a role's limit on turns leaves the user's limit on tokens",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { budget: { maxTokens: 200 } });
      world.write(`${ROLES}/patient.md`, "---\nbudget: { maxTurns: 50 }\n---\nWork.");
      const script = model.script(...Array(5).fill(bash("true")), echoTool);
      expect((await cli(world, ["run", script.prompt, "--role", "patient"])).stderr).to.contain("budget.maxTokens");
      expect(script.requests).to.have.length(2);
    }),
  );

  it(
    "a project's retention prunes only its own runs",
    inWorld(async (world, model) => {
      world.write("other/README.md", "Another project.");
      for (const cwd of [world.path("other"), world.cwd, world.cwd]) await cli(world, ["run", "Work."], { cwd });
      world.write(SHARED, { retention: { maxTerminalRuns: 1 } });
      const pi = await world.startPi();
      await pi.background(model.script(never));
      const settledIn = async () =>
        (await pi.call("inspect", {})).filter(({ state }) => state !== "running").map(({ cwd }) => cwd);
      await eventually(async () => (await settledIn()).length < 3);
      expect(await settledIn()).to.eql([world.path("other"), world.cwd]);
    }),
  );
});
