import { existsSync } from "node:fs";
import { expect } from "chai";
import { untrustedWarnings } from "../../lib/launch/untrusted.ts";
import { cli } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash, echoTool } from "../support/steps.ts";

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
    "warns once of the commands of a project that Pi trusted without asking",
    inWorld(async (world) => {
      world.write("project/.pi/pi-subagent-pool.json", { worktreeSetup: { command: "make all" } });
      world.write("project/.claude/agents/a.md", "---\ndescription: An agent\nverify: make test\n---\n");
      const warningsOf = async (trusted) => {
        const pi = await world.startPi({ trusted });
        for (const _turn of [1, 2]) await pi.call("inspect", {});
        return pi.events.filter(({ method }) => method === "notify").map(({ message }) => message.split(" (")[0]);
      };
      expect(await warningsOf("unsaid")).to.eql([
        '.pi/pi-subagent-pool.json has subagents run "make all"',
        '.claude/agents/a.md has subagents run "make test"',
      ]);
      expect(await warningsOf(true)).to.eql([]);
    }),
  );

  it(
    "ends the command's own session only for extensions that it started",
    inWorld(async (world) => {
      const marking = (name, more) =>
        `import { writeFileSync } from "node:fs";
        export default (pi) => { ${more}; pi.on("session_shutdown", () => writeFileSync("${name}", "")); };`;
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
    "keeps a subagent's shell from discarding, deleting or releasing the runs of others",
    inWorld(async (world, model) => {
      const pi = await world.startPi();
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
