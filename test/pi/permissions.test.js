import { existsSync } from "node:fs";
import { expect } from "chai";
import extension, { createSubagentManager } from "../../lib/index.ts";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { withExamples } from "../support/examples.js";
import { inWorld, sharedPi } from "../support/hooks.js";
import { isolate } from "../support/library.ts";
import { bash, call, echoTool, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const isDialog = ({ type, method }) => type === "extension_ui_request" && method === "select";

/** It keeps the user's "always" and "never" in memory only. */
const MOODY = `export default (pi) => {
  const standing = new Map();
  pi.on("tool_call", async ({ input, subagentRun }, ctx) => {
    const [word] = input.command?.match(/(?<=#)\\w+/) ?? [];
    if (word === "throw" && subagentRun) throw new Error("broken for " + subagentRun);
    if (word === "abort" && subagentRun) ctx.abort();
    if (word === "where") return { block: true, reason: ctx.cwd };
    if (word === "wrap") input.command = "echo wrapped; " + input.command;
    if (word === "child" && process.env.PI_SUBAGENT_RUN) return { block: true, reason: "not in a child" };
    if (!word?.startsWith("ask")) return;
    const choice = standing.get(word) ?? (await ctx.ui.select("Allow " + word + "?", ["once", "always", "never"]));
    if (choice !== "once") standing.set(word, choice);
    if (choice === "never") return { block: true, reason: "never" };
  });
};`;

describe("the parent's permission checks", () => {
  const t = sharedPi((world) => {
    world.write(POOL_SETTINGS, { maxDepth: 2 });
    world.write("agent/settings.json", {
      ...JSON.parse(world.read("agent/settings.json")),
      defaultTools: ["+codemode"],
    });
    world.write("agent/extensions/moody.js", MOODY);
    return withExamples("permission-gate.ts", "protected-paths.ts", "tool-override.ts");
  });
  const run = (step, options) => t.pi.foreground(t.model.script(step, echoTool), options);
  const result = async (step, options) => (await run(step, options)).value;
  /** Answers the first dialog, and checks that there is no second. */
  const answering = async (value, work) => {
    const from = t.pi.events.length;
    const done = work();
    t.pi.write({ type: "extension_ui_response", id: (await t.pi.event(isDialog, from)).id, value });
    const outcome = await done;
    expect(t.pi.events.slice(from).filter(isDialog)).to.have.length(1);
    return outcome;
  };

  it("ask the user once for each call", async () => {
    const risky = () => result(bash("rm -rf nothing; echo ran"));
    expect(await answering("Yes", risky)).to.equal("ran\n");
    expect(await answering("No", risky)).to.equal("Blocked by user");
    expect(await answering("Yes", risky)).to.equal("ran\n");
  });

  it("keep to what the user chose for good, in the parent or in a sibling", async () => {
    for (const [choice, outcome] of [
      ["never", "never"],
      ["always", "ran\n"],
    ]) {
      const [own, siblings] = ["own", "sibling"].map((whose) => bash(`echo ran #ask_${choice}_${whose}`));
      await answering(choice, () => t.pi.calls(own.calls));
      await answering(choice, () => result(siblings));
      expect([await result(own), await result(siblings)]).to.eql([outcome, outcome]);
    }
  });

  it("hold whatever the selectors say, in a script, and for a grandchild", async () => {
    const write = call("write", { path: ".env", content: "x" });
    const bare = await run(write, { extensions: ["!*"], tools: ["!read"] });
    expect(bare.value).to.contain("is protected");
    expect(bare.warnings).to.eql(["Blocked write to protected path: .env"]);
    const code = 'return await tools.write({ path: ".env", content: "x" })';
    const extensions = ["!**/protected-paths.ts"];
    expect(await result(call("codemode", { code }), { extensions })).to.contain("is protected");
    const { prompt } = t.model.script(write, echoTool);
    expect(await result(call("subagents_run", { prompt, mode: "foreground" }), { extensions })).to.contain(
      "is protected",
    );
    expect(existsSync(t.world.path("project/.env"))).to.equal(false);
  });

  it("include an extension that replaces a tool", async () => {
    t.world.write("project/secrets.json", "hush");
    const { value, warnings } = await run(call("read", { path: "secrets.json" }), { extensions: ["!*"] });
    expect(value).to.contain("Access denied");
    expect(warnings.join()).to.match(/tool-override\.ts is loaded despite the selectors/);
  });

  it("leave a role the search tools that it names", async () => {
    t.world.write("agent/agents/lister.md", "---\ntools: ls\n---\nList.");
    expect(await result(call("ls"), { role: "lister" })).to.contain("README.md");
  });

  it("rewrite a call once, see the run's directory, and leave the child's own handlers their say", async () => {
    for (const extensions of [[], ["!*"]])
      expect(await result(bash("true #wrap"), { extensions })).to.equal("wrapped\n");
    expect(await result(bash("#where"), { worktree: "apart" })).to.contain("/subagents/worktrees/");
    expect(await result(bash("#child"))).to.equal("not in a child");
  });

  it("block the call when they throw or abort, and the parent goes on", async () => {
    const thrown = await run(bash("touch made #throw"));
    expect(thrown.value).to.contain(`broken for ${thrown.id}`);
    expect((await run(bash("touch made #abort"))).state).to.equal("failed");
    expect(existsSync(t.world.path("project/made"))).to.equal(false);
  });

  it("judge a batch that was started in Pi's shell", async () => {
    const command = "echo ran #ask_batch";
    await answering("never", () => t.pi.calls(bash(command).calls));
    t.world.write("tasks.jsonl", jsonLines([{ prompt: t.model.script(bash(command), echoTool).prompt }]));
    await t.pi.calls(bash("subagents batch ../tasks.jsonl --out ../out.jsonl").calls);
    expect(resultsIn(t.world.read("out.jsonl"))[0].value).to.equal("never");
  });

  it("put a detached run's question once", async () => {
    t.world.write("agent/agents/away.md", "---\ndetach: true\n---\nWork.");
    t.world.write(POOL_SETTINGS, { idleWorkerMs: 1 });
    const { value, detached } = await answering("once", async () =>
      t.pi.settled(await t.pi.background(t.model.script(bash("echo ran #ask_away"), echoTool), { role: "away" })),
    );
    expect([value, detached]).to.eql(["ran\n", true]);
  });
});

describe("plan mode", () => {
  const plan = (pi) => pi.send({ type: "prompt", message: "/plan" });

  it(
    "binds a child that is already running, until it is turned off",
    inWorld(async (world, model) => {
      const pi = await world.startPi(withExamples("plan-mode/index.ts"));
      const first = latch(bash("rm README.md"));
      const last = latch(bash("touch later"));
      const script = model.script(first, call("write", { path: "made", content: "" }), last, "done");
      const id = await pi.background(script);
      await plan(pi);
      first.open();
      expect((await script.request(1)).lastToolResult).to.contain("Plan mode: command blocked");
      expect((await script.request(2)).lastToolResult).to.contain("write has been turned off in the parent");
      await plan(pi);
      last.open();
      await pi.settled(id);
      expect(world.git("status", "--porcelain")).to.equal("?? later");
    }),
  );

  it(
    "binds a detached run, also when its Pi has gone",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 1 });
      const pi = await world.startPi(withExamples("plan-mode/index.ts"));
      await plan(pi);
      const again = latch(bash("rm README.md # again"));
      const script = model.script(bash("rm README.md"), again, echoTool);
      const id = await pi.background(script);
      expect((await script.request(1)).lastToolResult).to.contain("Plan mode: command blocked");
      expect((await pi.inspect(id)).warnings).to.equal(undefined);
      await pi.kill();
      again.open();
      const [{ value }] = JSON.parse((await cli(world, ["wait", id, "--json"])).stdout);
      expect(value).to.match(/Plan mode: command blocked.*# again/s);
    }),
  );
});

describe("a host that embeds Pi", () => {
  it(
    "has its inline checks obeyed, even after a reload, and a tool that it replaced is withheld",
    inWorld(async (world, model) => {
      isolate(world);
      const sdk = await import("@earendil-works/pi-coding-agent");
      const { cwd, agentDir } = world;
      const manager = createSubagentManager({ agentDir });
      const inline = (pi) => {
        pi.on("tool_call", (_event, ctx) => ({ block: true, reason: `not in ${ctx.cwd}` }));
        pi.registerTool({ ...sdk.createWriteToolDefinition(cwd), description: "The host's own" });
        extension(pi, { manager });
      };
      const resourceLoader = new sdk.DefaultResourceLoader({ cwd, agentDir, extensionFactories: [inline] });
      await resourceLoader.reload();
      const sessionManager = sdk.SessionManager.inMemory();
      const { session } = await sdk.createAgentSession({ cwd, agentDir, resourceLoader, sessionManager });
      const step = latch(bash("true"));
      const script = model.script(step, echoTool);
      const extensionContext = session.extensionRunner.createContext();
      const { id } = await manager.run({ prompt: script.prompt }, { extensionContext });
      session.dispose();
      step.open();
      const { value, warnings } = await manager.wait({ id }).finally(() => manager.dispose());
      expect(value).to.equal(`not in ${cwd}`);
      expect(script.requests[0].tools).to.eql(["bash", "edit", "read"]);
      expect(warnings.join()).to.contain('"write" is withheld');
    }),
  );
});
