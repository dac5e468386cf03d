import { existsSync } from "node:fs";
import { expect } from "chai";
import { untrustedWarnings } from "../../lib/config/untrusted.ts";
import { cli } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { startSession } from "../support/session.js";
import { bash, echoTool } from "../support/steps.ts";

const marking = (name, more) =>
  `import { writeFileSync } from "node:fs";
  export default (pi) => { ${more}; pi.on("session_shutdown", () => writeFileSync("${name}", "")); };`;

describe("what the user has not agreed to", () => {
  it(
    "names every folder of agents that an untrusted project has",
    inWorld(async (world) => {
      const place = { agentDir: world.path("agent"), cwd: world.cwd, trusted: false };
      world.write("project/.agents/skills/s/SKILL.md", "A skill.");
      expect(untrustedWarnings(place)).to.eql([]);
      const folders = [".opencode/agent", ".claude/agents", ".agents", ".pi/agents"];
      for (const folder of folders) world.write(`project/${folder}/a.md`, "An agent.");
      expect(untrustedWarnings(place)[0]).to.contain(`so ${folders.join(", ")} are skipped`);
    }),
  );

  it(
    "ends the command's own session only for extensions that it started",
    inWorld(async (world) => {
      const kinds = {
        idle: "",
        server: 'pi.on("session_start", () => {})',
        provider: 'pi.registerProvider("openai", { baseUrl: "http://127.0.0.1:1" })',
      };
      for (const [name, more] of Object.entries(kinds)) world.write(`agent/extensions/${name}.js`, marking(name, more));
      await cli(world, ["doctor"]);
      expect(Object.keys(kinds).filter((name) => existsSync(world.path("project", name)))).to.eql([
        "server",
        "provider",
      ]);
    }),
  );

  it(
    "ends a child only for extensions that can have run in it",
    inWorld(async (world, model) => {
      const kinds = {
        idle: 'pi.registerCommand("idle", { handler() {} }); pi.on("session_before_switch", () => {})',
        server: 'pi.on("turn_start", () => {})',
        tool: 'pi.registerTool({ name: "lazy", label: "", description: "", parameters: { type: "object" }, execute() {} })',
      };
      for (const [name, more] of Object.entries(kinds)) world.write(`agent/extensions/${name}.js`, marking(name, more));
      await (await world.startPi()).foreground(model.script("done"));
      expect(Object.keys(kinds).filter((name) => existsSync(world.path("project", name)))).to.eql(["server", "tool"]);
    }),
  );

  it(
    "keeps a subagent's shell from discarding, deleting or releasing the runs of others",
    inWorld(async (world, model) => {
      const pi = await startSession(world);
      const { id, changes } = await pi.foreground(model.script(bash("touch made"), "made"), { worktree: "w" });
      const refusals = {
        [`discard ${id}`]: "is not one of yours",
        [`discard ${id} ${id}`]: "is not one of yours",
        [`apply --from ${world.write("results.jsonl", `${JSON.stringify({ key: "a", id, state: "completed" })}\n`)}`]:
          "is not one of yours",
        "prune --keep 0": "may not delete runs",
        [`release ${id}`]: "may not release runs",
      };
      for (const [command, refusal] of Object.entries(refusals)) {
        const { value } = await pi.foreground(model.script(bash(`subagents ${command}`), echoTool));
        expect(value, command).to.contain(refusal);
      }
      expect(existsSync(changes.patch)).to.equal(true);
      expect(existsSync(world.path("project", "made"))).to.equal(false);
    }),
  );
});
