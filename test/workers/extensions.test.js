import { expect } from "chai";
import { inWorld, sharedPi } from "../support/hooks.js";
import { isRunning } from "../support/processes.ts";
import { call, echoTool } from "../support/steps.ts";
import { PACKAGE, POOL_SETTINGS } from "../support/world.ts";

const server = (exposure) => ({
  command: process.execPath,
  args: [`${PACKAGE}/test/fixtures/mcp-server.js`],
  exposure,
});
const toolNamed = (name) =>
  `export default (pi) => pi.registerTool({ name: "${name}", description: "x", parameters: { type: "object" }, execute: async () => ({ content: [] }) });`;
const LIFE = `import { appendFileSync } from "node:fs";
export default (pi) => {
  for (const type of ["session_start", "session_shutdown"]) {
    pi.on(type, (_, ctx) => appendFileSync(process.env.HOME + "/life-" + process.env.PI_SUBAGENT_RUN, ctx.ui.theme.bold("") + type + " "));
  }
};`;

for (const worker of ["thread", "process"]) {
  describe(`a child's extensions in a ${worker}`, () => {
    const t = sharedPi((world) => {
      world.write(POOL_SETTINGS, { worker });
      world.write("agent/mcp.json", {
        mcpServers: { direct: server("direct"), coded: server("codemode"), hidden: server("deferred") },
      });
      world.write("agent/extensions/life.js", LIFE);
      world.write("agent/extensions/installed.js", toolNamed("installed"));
      return { args: ["-e", world.write("given.js", toolNamed("given"))] };
    });
    const result = async (steps, options) => (await t.pi.foreground(t.model.script(...steps, echoTool), options)).value;

    it("are the parent's, and add no tool that the parent lacks", async () => {
      t.world.write("agent/extensions/newer.js", toolNamed("newer"));
      const { tools } = await t.world.childRequest(t.pi);
      expect(tools)
        .to.include.members(["installed", "given", "codemode", "tool_search", "mcp__direct__shout"])
        .and.not.include("newer");
    });

    it("get a theme, one start and one shutdown", async () => {
      const { id } = await t.pi.foreground({ prompt: "x" });
      expect(t.world.read(`life-${id}`)).to.equal("session_start session_shutdown ");
    });

    it("reach an MCP server, which ends with the run", async () => {
      const [said, pid] = (await result([call("mcp__direct__shout", { text: "hi" })])).split(" from ");
      expect(said).to.equal("shout: HI");
      expect(isRunning(Number(pid))).to.equal(false);
    });

    it("have codemode and tool search, within the selectors", async () => {
      const code = (name) => call("codemode", { code: `return await tools.mcp__coded__${name}({ text: "a" })` });
      const tools = ["!mcp__*__erase"];
      expect(await result([code("shout")], { tools })).to.contain("shout: A");
      expect(await result([code("erase")], { tools })).not.to.contain("erase: A");
      const script = t.model.script(
        call("tool_search", { query: "hidden shout erase" }),
        call("mcp__hidden__shout", { text: "b" }),
        echoTool,
      );
      expect((await t.pi.foreground(script, { tools })).value).to.contain("shout: B");
      expect(script.requests.flatMap((request) => request.tools).join()).not.to.contain("erase");
    });

    it("are reported on the run when they fail to load", async () => {
      t.world.write("agent/extensions/bad.js", 'throw new Error("cannot load this");');
      const run = await t.pi.foreground({ prompt: "x" }, { extensions: ["!builtin:*"] });
      expect(run.state).to.equal("completed");
      expect(run.warnings.join()).to.match(/bad\.js.*cannot load this/);
    });
  });
}

describe("the parent's flags", () => {
  it(
    "--no-extensions and --no-skills are passed on",
    inWorld(async (world) => {
      world.write("agent/extensions/fatal.js", "process.exit(7)");
      const skill = (name) => `---\nname: ${name}\ndescription: About ${name}\n---\n`;
      world.write("agent/skills/found/SKILL.md", skill("found"));
      const pi = await world.startPi({
        args: ["--no-extensions", "--no-skills", "--skill", world.write("named/SKILL.md", skill("named"))],
      });
      expect((await world.childRequest(pi)).system)
        .to.contain("About named")
        .and.not.contain("About found");
    }),
  );
});
