import { cpSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { sharedPi } from "../support/hooks.js";
import { bash, call, echoTool } from "../support/steps.ts";
import { PACKAGE, ROLES, SETTINGS } from "../support/world.ts";

const PROJECT = "project/app/.pi/pi-extensible-workflows";
const skill = (name) => `---\nname: ${name}\ndescription: SKILL-${name}\n---\n`;
const marks = (text) =>
  text.match(/[A-Z]+-[a-z]+\b/g)?.filter((mark) => /^(SKILL|NOTE|BODY|BASE|MORE)/.test(mark)) ?? [];

describe("options, roles and settings in the real Pi", () => {
  const t = sharedPi((world) => {
    world.write(SETTINGS, { modelAliases: { fast: "mock/cheap:low" }, tools: ["!write", "no-such-tool"] });
    world.write(
      `${ROLES}/auditor.md`,
      '---\ndescription: Audits things\nmodel: fast\ntools: ["!*", read]\n---\nBODY-auditor',
    );
    world.write(`${ROLES}/broken.md`, "---\ntools: [\n---\n");
    world.write(`${PROJECT}/roles/local.md`, "BODY-local");
    world.write(`${PROJECT}/settings.json`, { tools: ["!edit"] });
    return { cwd: world.path("project/app") };
  });
  const sent = (options, pi = t.pi) => t.world.childRequest(pi, options);
  const using = async (files, check) => {
    for (const [path, content] of Object.entries(files)) t.world.write(path, content);
    await check();
    for (const path of Object.keys(files)) t.world.remove(path);
  };

  it("layers global, project, role and call", async () => {
    expect((await sent({})).tools).to.eql(["bash", "read"]);
    const role = await sent({ role: "auditor" });
    expect([role.tools, role.body.model, role.body.reasoning_effort, marks(role.system)]).to.eql([
      ["read"],
      "cheap",
      "low",
      ["BODY-auditor"],
    ]);
    const over = await sent({ role: "auditor", model: "mock/org/coder:7b", tools: ["*", "!bash"] });
    expect([over.tools, over.body.model, over.body.reasoning_effort]).to.eql([
      ["edit", "read", "write"],
      "org/coder:7b",
      "medium",
    ]);
  });

  it("does not run a tool that was not offered", async () => {
    const run = await t.pi.foreground(t.model.script(bash("echo ran"), echoTool), { role: "auditor" });
    expect(run.value).to.equal("Tool bash not found");
  });

  it("tells the parent's model which roles work", async () => {
    const script = t.model.script("ok");
    await t.pi.prompt(script.prompt);
    expect((await script.request()).system)
      .to.contain("- auditor: Audits things")
      .and.contain("- scout: ")
      .and.not.contain("- broken");
  });

  it("bundles three roles that work with Pi's default tools", async () => {
    const tools = [];
    for (const role of ["developer", "reviewer", "scout"]) tools.push((await sent({ role })).tools);
    expect(tools).to.eql([
      ["bash", "read"],
      ["find", "grep", "ls", "read"],
      ["bash", "find", "grep", "ls", "read"],
    ]);
  });

  it("takes the role of the highest precedence", async () => {
    const files = ["agent/agents", "project/app/.pi/agents", ROLES, `${PROJECT}/roles`].map(
      (folder) => `${folder}/scout.md`,
    );
    for (const [at, file] of files.entries()) {
      t.world.write(file, `BODY-${"abcd"[at]}`);
      expect(marks((await sent({ role: "scout" })).system)).to.eql([`BODY-${"abcd"[at]}`]);
    }
    for (const file of files) t.world.remove(file);
  });

  it("finds an agent file by the name inside it, ahead of a bundled role", () =>
    using({ "agent/agents/code-review.md": "---\nname: reviewer\n---\nBODY-mine" }, async () => {
      expect(marks((await sent({ role: "reviewer" })).system)).to.eql(["BODY-mine"]);
    }));

  it("neither compacts after the final answer nor loses it to the budget", () =>
    using(
      {
        "project/app/.pi/settings.json": { compaction: { reserveTokens: 9_999_990, keepRecentTokens: 1 } },
        "agent/extensions/after.js": `export default (pi) => pi.on("agent_end", (_, { modelRegistry, model }) => modelRegistry.complete(model, { messages: [] }).then(() => {}));`,
        [`${ROLES}/once.md`]: "---\nbudget: { maxTurns: 1 }\n---\n",
      },
      async () => {
        expect((await t.pi.foreground(t.model.script("kept"), { role: "once" })).value).to.equal("kept");
        const { id } = await t.pi.foreground(t.model.script("A long answer. ".repeat(50)), { extensions: ["!*"] });
        expect((await t.pi.inspect(id)).progress.accounting.input).to.equal(100);
      },
    ));

  it("reads the agent files that Pi ships, and says which model is lacking", async () => {
    cpSync(
      `${PACKAGE}/node_modules/@earendil-works/pi-coding-agent/examples/extensions/subagent/agents`,
      t.world.path("agent/agents"),
      { recursive: true },
    );
    expect(await t.pi.refusal("run", { prompt: "x", role: "planner" })).to.match(
      /^UNKNOWN_MODEL: .*planner\.md names the .*model "claude/,
    );
    const script = t.model.script("planned");
    const run = await t.pi.foreground(script, { role: "planner", model: "fast" });
    expect(script.requests[0].tools).to.eql(["find", "grep", "ls", "read"]);
    expect(run.warnings).to.equal(undefined);
  });

  it("builds the system prompt from SYSTEM.md, APPEND_SYSTEM.md and the role", () =>
    using(
      {
        "agent/pi-extensible-workflows/SYSTEM.md": "BASE-global",
        "agent/APPEND_SYSTEM.md": "MORE-pi",
        [`${ROLES}/whole.md`]: "---\noverrideSystemPrompt: true\nthinking: high\n---\nBODY-whole",
      },
      async () => {
        expect(marks((await sent({ role: "local" })).system)).to.eql(["BASE-global", "MORE-pi", "BODY-local"]);
        const whole = await sent({ role: "whole" });
        expect([marks(whole.system), whole.body.reasoning_effort]).to.eql([["BODY-whole", "MORE-pi"], "high"]);
        await using({ [`${PROJECT}/SYSTEM.md`]: "BASE-project" }, async () =>
          expect(marks((await sent({})).system)[0]).to.equal("BASE-project"),
        );
      },
    ));

  it("chooses context files by scope", () =>
    using(
      { "agent/AGENTS.md": "NOTE-global", "project/AGENTS.md": "NOTE-project", "project/app/AGENTS.md": "NOTE-cwd" },
      async () => {
        expect(marks((await sent({})).system)).to.eql(["NOTE-global", "NOTE-project", "NOTE-cwd"]);
        expect(marks((await sent({ contextFiles: ["project"] })).system)).to.eql(["NOTE-project"]);
        expect(marks((await sent({ contextFiles: [] })).system)).to.eql([]);
      },
    ));

  it("selects skills, and sees one that has changed", () =>
    using({ "agent/skills/a/SKILL.md": skill("review"), "agent/skills/b/SKILL.md": skill("deploy") }, async () => {
      expect(marks((await sent({ skills: ["!*", "rev*"] })).system)).to.eql(["SKILL-review"]);
      t.world.write("agent/skills/b/SKILL.md", skill("revise"));
      expect(marks((await sent({ skills: ["!*", "rev*"] })).system)).to.eql(["SKILL-review", "SKILL-revise"]);
    }));

  it("selects extensions by real path, relative to the file that has the rule", async () => {
    const noting = (name) =>
      `export default (pi) => pi.on("before_agent_start", (e) => void e.systemPromptOptions.promptGuidelines.push("MORE-${name}"));`;
    await using(
      {
        "agent/extensions/one.js": noting("one"),
        [`${ROLES}/picky.md`]: '---\nextensions: ["!../../extensions/o*.js"]\n---\n',
      },
      async () => {
        symlinkSync(t.world.write("real (1)/two.js", noting("two")), t.world.path("agent/extensions/two.js"));
        expect(marks((await sent({})).system)).to.have.members(["MORE-one", "MORE-two"]);
        expect(marks((await sent({ role: "picky" })).system)).to.eql(["MORE-two"]);
        expect(marks((await sent({ extensions: ["!~/agent/extensions/two.js"] })).system)).to.eql(["MORE-one"]);
        expect(marks((await sent({ extensions: ["!*"] })).system)).to.eql([]);
        t.world.remove("agent/extensions/two.js");
      },
    );
  });

  it("takes nothing from an untrusted project", () =>
    using(
      {
        "project/app/.pi/skills/s/SKILL.md": skill("local"),
        "project/app/.pi/extensions/e.js": "process.exit(7)",
        "project/app/.pi/pi-subagent-pool.json": "broken",
      },
      async () => {
        const wary = await t.world.startPi({ cwd: t.world.path("project/app"), trusted: false });
        const { tools, system } = await sent({}, wary);
        expect([tools, marks(system)]).to.eql([["bash", "edit", "read"], []]);
        expect(await wary.refusal("run", { prompt: "x", role: "local" })).to.match(
          /^UNKNOWN_AGENT_TYPE: .*not trusted/,
        );
      },
    ));

  it("ends a run at each kind of budget, over all attempts", async () => {
    for (const budget of ["maxTurns: 2", "maxTokens: 200", "maxCostUsd: 0.0002"]) {
      t.world.write(`${ROLES}/thrifty.md`, `---\nworker: process\nbudget: { ${budget} }\n---\n`);
      const script = t.model.script(...Array(9).fill({ text: "So far.", ...call("read", { path: "x" }) }));
      const run = await t.pi.inspect((await t.pi.foreground(script, { role: "thrifty", retries: 3 })).id);
      expect(run).to.nested.include({ "error.code": "BUDGET_EXHAUSTED", partial: "So far.", worker: "process" });
      expect(script.requests).to.have.length(2);
    }
    expect((await t.pi.foreground(t.model.script(bash("true"), "just in time"), { role: "thrifty" })).value).to.equal(
      "just in time",
    );
  });

  for (const [options, message] of [
    [{ role: "audtor" }, /^UNKNOWN_AGENT_TYPE: .*Nearest: auditor/],
    [{ role: "../roles/auditor" }, /^UNKNOWN_AGENT_TYPE/],
    [{ role: "broken" }, /^INVALID_METADATA: .*broken\.md: .*line 2/],
    [{ tools: ["raed"] }, /^UNKNOWN_TOOL: .*Nearest: read/],
    [{ tools: ["subagents_run"] }, /^UNKNOWN_TOOL/],
    [{ model: "mock/chaep" }, /^UNKNOWN_MODEL: .*Nearest: mock\/cheap/],
  ]) {
    it(`refuses ${JSON.stringify(options)} before launch`, async () => {
      expect(await t.pi.refusal("run", { prompt: "x", ...options })).to.match(message);
    });
  }

  it("keeps Pi answering while a worker matches a hostile pattern", async () => {
    const name = "a".repeat(60);
    t.world.write(`agent/skills/${name}/SKILL.md`, skill(name));
    const id = await t.pi.background(
      { prompt: "x" },
      { skills: [`${"*a".repeat(25)}*b`], tools: ["{1..99999}{1..99999}"] },
    );
    expect((await t.pi.call("stop", { id })).state).to.be.oneOf(["stopped", "completed"]);
  });
});
