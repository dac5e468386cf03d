import { expect } from "chai";
import { cli, jsonLines } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash, echoTool } from "../support/steps.ts";
import { codexWebSocket } from "./formats/codex.js";
import { sharedProvider } from "./setting.js";

async function batch(world, scripts, ...flags) {
  world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
  const { exitCode, stderr } = await cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", ...flags]);
  expect(exitCode, stderr).to.equal(0);
}

describe("a batch's tasks", () => {
  it(
    "differ only from where their prompts do, and share a cache key, even in worktrees",
    inWorld(async (world, model) => {
      const config = JSON.parse(world.read("agent/models.json"));
      config.providers.mock.compat = { promptCacheKeyMode: "enabled", sendSessionAffinityHeaders: true };
      world.write("agent/models.json", config);
      const scripts = [1, 2].map((n) => model.scriptFor(`A guide. Item ${n}.`, bash("pwd"), echoTool));
      await batch(world, scripts, "--worktree", "work");

      const requests = scripts.flatMap((script) => script.requests);
      const starts = requests.map(({ body }) => JSON.stringify([body.tools, body.messages]).split("Item")[0]);
      const keys = requests.flatMap(({ body, headers }) => [body.prompt_cache_key, headers["x-session-affinity"]]);
      expect([new Set(starts).size, new Set(keys).size, typeof keys[0]]).to.eql([1, 1, "string"]);
      for (const { users, lastToolResult } of scripts.map((script) => script.requests[1]))
        expect(users[0]).to.contain(`You work in ${lastToolResult.trim()}, a copy of ${world.cwd}.`);
    }),
  );

  describe("over Codex's WebSockets", () => {
    const shared = sharedProvider(codexWebSocket);

    it("share a cache key", async () => {
      const { world, server } = shared;
      const scripts = [1, 2].map(() => server.script({ text: "done" }));
      await batch(world, scripts, "--concurrency", "1");
      const [one, other] = scripts.map(({ requests }) => requests[0]);
      expect(JSON.parse(one.body).prompt_cache_key)
        .to.be.a("string")
        .and.equal(JSON.parse(other.body).prompt_cache_key);
    });
  });
});
