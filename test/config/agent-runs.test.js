import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { sharedPi } from "../support/hooks.js";
import { bash, call, echoTool, inOrder } from "../support/steps.ts";
import { PACKAGE } from "../support/world.ts";

const noting = (name) =>
  `export default (pi) => pi.on("before_agent_start", (e) => void e.systemPromptOptions.promptGuidelines.push("LOADED-${name}"));`;

describe("agent files in the real Pi", () => {
  const t = sharedPi((world) => {
    const server = { command: process.execPath, args: [`${PACKAGE}/test/fixtures/mcp-server.js`] };
    world.write("agent/mcp.json", { mcpServers: { "my-docs": server } });
    world.write("agent/extensions/one.js", noting("one"));
    world.write("agent/extensions/two/index.js", noting("two"));
  });
  const agent = (role, keys) => {
    t.world.write(`agent/agents/${role}.md`, `---\ndescription: For example: this\n${keys}\n---\nBody`);
    return { role };
  };

  it("work in a worktree when run, retried, continued or in a batch", async () => {
    const options = agent("apart", "isolation: worktree\nmax_turns: 2");
    const script = t.model.script(
      bash("touch first"),
      inOrder(bash("true"), "made"),
      bash("ls first; touch second"),
      echoTool,
    );
    const failed = await t.pi.foreground(script, options);
    expect(failed.error.code).to.equal("BUDGET_EXHAUSTED");
    const retried = await t.pi.call("retry", { id: failed.id });
    const continued = JSON.parse((await cli(t.world, ["continue", retried.id, "More", "--json"])).stdout);
    expect(continued.value.trim()).to.equal("first");
    t.world.write("tasks.jsonl", jsonLines([{ prompt: t.model.script(bash("touch third"), "made").prompt }]));
    const [row] = resultsIn((await cli(t.world, ["batch", "../tasks.jsonl", "--role", "apart"])).stdout);

    const files = [failed, retried, continued, row].map(({ changes }) => changes.files);
    expect(files).to.eql([["first"], ["first"], ["first", "second"], ["third"]]);
    expect(files.flat().filter((file) => existsSync(t.world.path(`project/${file}`)))).to.eql([]);
  });

  it("let the reviewer list files, and not write one", async () => {
    const answer = async (step) => (await t.pi.foreground(t.model.script(step, echoTool), { role: "reviewer" })).value;
    expect(await answer(call("ls"))).to.contain("README.md");
    expect(await answer(call("write", { path: "x", content: "" }))).to.equal("Tool write not found");
  });

  it("choose extensions by name", async () => {
    const loaded = async (keys) => (await t.world.childRequest(t.pi, agent("picky", keys))).system.match(/LOADED-\w+/g);
    expect(await loaded("extensions: [Two]")).to.eql(["LOADED-two"]);
    expect(await loaded("exclude_extensions: two")).to.eql(["LOADED-one"]);
    expect(await loaded("extensions:")).to.equal(null);
  });

  it("reach an MCP server's tools through codemode", async () => {
    const script = t.model.script(
      call("codemode", { code: "return await tools.mcp__my_docs__shout({ text: 'hello' })" }),
      echoTool,
    );
    const run = await t.pi.foreground(script, agent("docs", "tools: mcp__my-docs"));
    expect(script.requests[0].tools).to.eql(["codemode"]);
    expect(run.value).to.contain("HELLO");
    expect(run.warnings).to.equal(undefined);
  });

  it("hold the file tools to their path rules, also through a link", async () => {
    t.world.write("project/.env", "TOKEN=hidden\n");
    t.world.write("project/example", "TOKEN=shown\n");
    const keys =
      'tools: read, write, bash, grep\npermission: { edit: { "*": deny, "docs/*": allow, "**/*.key": deny }, read: { ".env": deny } }';
    const write = (path) => call("write", { path, content: "new" });
    const steps = [
      bash("mkdir docs; ln -s ../outside docs/link; ln -s .env alias"),
      ...["docs/a.md", "src/a.js", "docs/deep/B.KEY", "docs/link", "docs/../b.js"].map(write),
      ...[".env", "alias", "example"].map((path) => call("read", { path })),
    ];
    const script = t.model.script(...steps, "done");
    await t.pi.foreground(script, agent("scribe", keys));
    const refused = script.requests
      .slice(2)
      .map(({ lastToolResult }) => lastToolResult.startsWith("Your role may not"));
    expect(refused).to.eql([false, true, true, true, true, true, true, false]);
    expect(["docs/a.md", "src", "outside"].map((path) => existsSync(t.world.path("project", path)))).to.eql([
      true,
      false,
      false,
    ]);
  });

  it("name a key that restricts nothing only in doctor", async () => {
    const { warnings } = await t.pi.foreground(t.model.script("ok"), agent("warm", "temperature: 1"));
    expect(warnings).to.equal(undefined);
    agent("retired", "enabled: false");
    t.world.write(".claude/agents/guest.md", "---\ndescription: x\nmodel: opus\n---\n");
    const { stdout, exitCode } = await cli(t.world, ["doctor"]);
    expect(stdout).to.match(/! role warm .*\n.*No effect here: "temperature"/);
    expect(stdout).to.match(/✓ role retired +turned off/);
    expect(stdout).to.match(/! role guest +cannot run here\n.*modelAliases/);
    expect(stdout).to.match(/✓ role reviewer .*tools: read, grep, find, ls/);
    expect(exitCode).to.equal(0);
  });
});
