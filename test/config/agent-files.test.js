import { readFileSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { planRun } from "../../lib/config/plan.ts";
import { describeRoles, findRole, roleFiles } from "../../lib/config/roles/find.ts";
import { AGENT_KEYS } from "../../lib/config/roles/keys.ts";
import { findSdk } from "../../lib/pi/installation.ts";
import { compileAll } from "../../lib/shared/input/selector.ts";
import { rejection } from "../support/hooks.js";
import { PACKAGE, World } from "../support/world.ts";

const ACTIVE = ["read", "bash", "edit", "write", "web_search", "mcp__my_docs__get_item", "mcp__my_docs__drop"];
const ALL = "bash edit mcp__my_docs__drop mcp__my_docs__get_item read web_search write";
const without = (...names) =>
  ALL.split(" ")
    .filter((tool) => !names.some((name) => tool.startsWith(name)))
    .join(" ");

describe("agent files", () => {
  let world;
  let sdk;
  let files = 0;
  const { HOME } = process.env;
  beforeEach(() => {
    process.env.HOME = world.path("home");
  });
  afterEach(() => {
    process.env.HOME = HOME;
  });
  before(async () => {
    [world, sdk] = [await World.create(), await findSdk()];
  });
  after(() => world.close());

  const plan = (keys, call = {}, facts = {}) => {
    const role = `agent-${files++}`;
    world.write(`agent/agents/${role}.md`, `---\n${keys}\n---\nBody`);
    const parent = {
      cwd: world.path("project"),
      trusted: true,
      approved: true,
      model: { provider: "p", id: "m", cost: { input: 1 } },
      models: { find: () => undefined },
      tools: { active: ACTIVE, indirect: [], pendingNamespaces: [] },
      ...facts,
    };
    return planRun({ prompt: "x", role, ...call }, parent, { agentDir: world.path("agent"), sdk }, {});
  };
  const keeps = ({ session }, kind) => compileAll(session.selectors.map((own) => own[kind]));
  const toolsOf = (planned) => planned.session.parentTools.active.filter(keeps(planned, "tools")).sort().join(" ");

  for (const [keys, tools, warning] of [
    ["tools: [read]", "read"],
    ["tools: []", ""],
    ["tools: *", ALL],
    ["tools: -write", without("write")],
    ["tools: Read Glob LS MultiEdit WebSearch", "edit find ls read web_search"],
    ["tools: Read, NotebookEdit, Task", "read", /no tool to pass on for "NotebookEdit", "Task"/],
    ["tools: mcp__my-docs", "mcp__my_docs__drop mcp__my_docs__get_item"],
    ["tools: mcp:my-docs/get-item", "mcp__my_docs__get_item"],
    ['tools: "*, ext:web/web_search"', "bash edit find grep ls read web_search write"],
    ["tools: Read, Bash(git diff:*)", "read", /"Bash\(git diff:\*\)", which cannot be checked here, so "Bash" is/],
    ["tools: Bash(*), Bash(git:*)", "bash"],
    ["allowed-tools: Read, Grep", "grep read"],
    ["disallowed_tools: Write, WebFetch, mcp__my-docs", without("write", "mcp")],
    ["disallowedTools: Bash(rm $(pwd))", without("bash"), /"Bash" is withheld/],
    ["excludeTools:\n  - bash\n  - wirte", without("bash"), /"wirte"/],
    ["tools: { write: false, patch: false, edit: true, my-docs_*: false }", without("write", "mcp")],
    ['tools: { "*": false, read: true, list: true, my_docs_drop: true }', "ls mcp__my_docs__drop read"],
    ["permission: { edit: deny, webfetch: ask }", without("edit", "write")],
    ["permissions: { write: allow, edit: ask }", without("edit"), /"edit: ask"/],
    ['permission: { bash: { "*": allow, "git push": deny } }', without("bash"), /git push/],
    ['permission: { "*": deny, read: allow, bash: { "ls *": allow } }', "read", /"bash" is withheld/],
    ["permission: deny", ""],
    ["permissionMode: Plan", "find grep ls read"],
    ["tools: Read, Bash\npermissionMode: plan", "read", /"permissionMode" withholds "bash"/],
    ["permissionMode: acceptEdits\ncolor: red\nbackground: true\nrunner: { type: pi }", ALL],
    ["memory: user\npermission_mode: dontAsk\neffort: 7", ALL, /: "permission_mode" is ignored/],
    ["temperature: 0.1\ntop_p: 1\npermissionMode: manual", ALL],
    ["tools: { write: false }", without("edit", "write")],
    ["tools: { patch: false }", without("edit", "write")],
    ["tools: [read_file, grep_search, glob, replace]", "edit find grep read"],
    ["tools: ['search/codebase', 'edit/editFiles', 'runCommands']", "bash edit find grep ls read write"],
    [
      'permissions: [{ action: "*", resource: "*", effect: deny }, { action: read, resource: "*", effect: allow }]',
      "read",
    ],
    [
      'permissions: [{ action: shell, resource: "*", effect: allow }, { action: shell, resource: "rm *", effect: deny }]',
      without("bash"),
      /withheld/,
    ],
    ['permission: { edit: { "**/*.key": deny } }', ALL],
    ["tools: Read, Edit(docs/**)", "edit read"],
    ["hooks: { Stop: [] }\noutput_transcript: false", ALL, /"output_transcript", "hooks" are ignored/],
    ["allowedAgents: scout", ALL, /"allowedAgents" cannot be checked/],
  ]) {
    it(`give ${JSON.stringify(keys)} its tools`, async () => {
      const planned = await plan(keys);
      expect(toolsOf(planned)).to.equal(tools);
      expect(planned.warnings.join()).to.match(warning ?? /^$/);
    });
  }

  for (const [keys, reason] of [
    ["hooks: { PreToolUse: [{ matcher: Bash }] }", /"hooks" may block/],
    ["permission: { external_directory: deny }", /"permission" denies external_directory/],
    ["permission: { bash: maybe }", /permission\.bash/],
    ["permissionMode: strict", /permissionMode must be/],
    ["tools: All tools except Bash", /not a sentence/],
    ["isolation: remote", /isolation must be/],
    ["max_turns: few", /maxTurns must be a whole number/],
    ["launcher: jail", /"launcher"/],
    ["machine: far", /"machine"/],
    ["runner: { type: external-cli }", /another program/],
    ["enabled: no", /turned off by "enabled: no"/],
    ["disable: true", /turned off/],
    ["mode: primary", /turned off/],
    ["tools: githubRepo, problems", /none of its tools \("githubRepo", "problems"\)/],
    ["tools: Bash(git:*)", /none of its tools/],
    ["kind: remote", /remote service/],
  ]) {
    it(`refuse ${JSON.stringify(keys)}`, async () => expect((await rejection(plan(keys))).message).to.match(reason));
  }

  it("keep their bans from a call, and say when it widens a list", async () => {
    const banned = await plan("excludeTools: bash", { tools: ["*", "bash"] });
    expect(toolsOf(banned)).to.equal(without("bash"));
    expect(banned.warnings.join()).to.contain('"excludeTools" withholds "bash"');
    const widened = await plan("tools: read", { tools: ["write"] });
    expect(toolsOf(widened)).to.equal("read write");
    expect(widened.warnings.join()).to.contain('widens its "tools" with "write"');
  });

  it("keep a ban on an MCP tool behind an adapter, wherever it is written", async () => {
    const active = ["read", "mcp", "mcpScript", "mcp__store", "store_erase", "store_list"];
    const facts = { tools: { active, indirect: [], pendingNamespaces: [] } };
    for (const [keys, call] of [
      ["disallowedTools: mcp__store__erase"],
      ["tools: { store_erase: false }"],
      ["name: x", { tools: ["!mcp__store__erase"] }],
    ]) {
      const planned = await plan(keys, call, facts);
      expect(toolsOf(planned), keys).to.equal("read store_list");
      expect(planned.warnings.join()).to.contain('"mcp" is withheld');
    }
    expect(toolsOf(await plan("disallowedTools: Bash, WebFetch", {}, facts))).to.contain("mcp ");
  });

  it("get search tools only from a parent that has a shell", async () => {
    const tools = { active: ["read"], indirect: [], pendingNamespaces: [] };
    expect(toolsOf(await plan("tools: read, grep", {}, { tools }))).to.equal("read");
    const below = (rules) => ({ inherited: { depth: 1, maxDepth: 2, limits: [{ tools: rules }] } });
    expect(toolsOf(await plan("tools: read, grep", {}, below(["!ba*"])))).to.equal("read");
    expect(toolsOf(await plan("tools: read, grep", {}, below(["!mcp__*"])))).to.equal("grep read");
  });

  it("reach the tools of a server that is still connecting", async () => {
    const tools = { active: ["read", "codemode"], indirect: [], pendingNamespaces: ["mcp__late"] };
    const planned = await plan("tools: mcp__late__find", {}, { tools });
    expect([toolsOf(planned), planned.warnings]).to.eql(["codemode", []]);
    expect(keeps(await plan("tools: { late_drop: false }", {}, { tools }), "tools")("mcp__late__drop")).to.equal(false);
  });

  it("tighten limits, and never loosen them", async () => {
    const settings = "project/.pi/pi-subagent-pool.json";
    world.write(settings, { budget: { maxTurns: 5, maxTokens: 900 }, maxDepth: 3 });
    try {
      const tight = await plan("steps: 2\ntimeoutMs: 100\nmaxSubagentDepth: 1", { timeoutMs: 999 });
      expect(tight.settings).to.deep.include({ budget: { maxTurns: 2, maxTokens: 900 }, maxDepth: 1 });
      expect(tight.request.timeoutMs).to.equal(100);
      expect(tight.warnings.join()).to.contain("a call cannot raise it");
      expect(tight.session.appendPrompt).to.match(/^Body\n\nYou have at most 2 turns/);
      const loose = await plan("maxTurns: 50\nmaxSubagentDepth: 8");
      expect([loose.settings.budget.maxTurns, loose.settings.maxDepth]).to.eql([5, 3]);
      for (const [keys, delegates] of [
        ["tools: Read, Task", true],
        ["tools: read\nallowed_subagents: all", true],
        ["tools: Read, Agent(scout)", false],
        ["allowNestedSubagents: false", false],
        ["permission: { task: deny }", false],
      ])
        expect(keeps(await plan(keys), "tools")("subagents_run"), keys).to.equal(delegates);
    } finally {
      world.remove(settings);
    }
  });

  it("choose skills, context, thinking and mode", async () => {
    const skills = async (keys) => ["a", "b"].filter(keeps(await plan(keys), "skills"));
    expect(await skills("skills: [a]\ninheritSkills: false")).to.eql(["a"]);
    expect(await skills("permission: { skill: { a: deny } }")).to.eql(["b"]);
    expect(await skills("isolated: true")).to.eql([]);
    const { session, request, warnings } = await plan(
      "inheritGlobalContext: false\neffort: max\nrun_in_background: false\ninherit_context: true",
    );
    expect(session).to.deep.include({ contextFiles: ["project", "cwd"], thinking: "max" });
    expect(request.mode).to.equal("foreground");
    expect(warnings.join()).to.contain("fork");
  });

  it("are found where their tools keep them, by the names that those use", () => {
    const agent = (path, keys = "") => world.write(`tree/${path}`, `---\ndescription: About\n${keys}\n---\n${path}`);
    for (const path of ["repo/.git/HEAD", "repo/app/x", "user/agents/README.md", "user/agents/team/notes.md"])
      world.write(`tree/${path}`, "Not an agent");
    agent("user/agents/team/file.md", "name: inner\naliases: nick, scout");
    agent("user/agents/team/earlier.md", "name: inner");
    agent("user/agents/flow.chain.md");
    agent("user/agents/review.md", "name: reviewer\nlauncher: jail");
    agent("user/agents/off.md", "name: developer\nenabled: false");
    agent("repo/.agents/skills/one/SKILL.md");
    agent("repo/.agents/agents/shared.md");
    agent("repo/.claude/agents/guest.md");
    agent("repo/.opencode/agent/scout.md");
    agent(".pi/agents/outside.md");
    symlinkSync(world.path("tree/user/agents"), world.path("tree/user/agents/team/loop"));
    const place = { agentDir: world.path("tree/user"), cwd: world.path("tree/repo/app"), trusted: true };

    const names = (where) => [...roleFiles(where).keys()].sort().join(" ");
    expect(names(place)).to.equal("advisor developer guest inner reviewer scout shared team/earlier");
    expect(names({ ...place, trusted: false })).to.equal("advisor developer inner reviewer scout team/earlier");
    for (const name of ["inner", "file", "team/file", "nick"])
      expect(findRole(name, place).body).to.equal("user/agents/team/file.md");
    expect(findRole("scout", place).body).to.equal("repo/.opencode/agent/scout.md");
    expect(findRole("scout", { ...place, trusted: false }).path).to.contain("lib/config/roles/bundled");
    expect(() => findRole("reviewer", place)).to.throw(/review\.md: "launcher"/);
    expect(describeRoles(place)).to.match(
      /:\n- advisor \(gets this conversation\): .*\n- inner: About\n- shared: About\n.*\nAlso: guest, scout$/,
    );
  });

  it("have each of their keys in the manual", () => {
    const manual = readFileSync(`${PACKAGE}/docs/roles.md`, "utf8");
    const folded = manual.toLowerCase().replace(/[_-]/g, "");
    const isMissing = (key) => !new RegExp(`\`${key.toLowerCase().replace("_", "")}[\`:]`).test(folded);
    expect(Object.keys(AGENT_KEYS).filter(isMissing)).to.eql([]);
  });
});
