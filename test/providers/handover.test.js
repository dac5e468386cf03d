import { expect } from "chai";
import { createSubagentManager } from "../../lib/index.ts";
import { withSharedWorkers } from "../support/warm-workers.js";
import { POOL_SETTINGS, World } from "../support/world.ts";
import { anthropic } from "./formats/anthropic.js";
import { bedrock } from "./formats/bedrock.js";
import { codexSse } from "./formats/codex.js";
import { gemini } from "./formats/gemini.js";
import { responses } from "./formats/responses.js";
import { WireServer } from "./server.js";

const FORMATS = { anthropic, responses, codex: codexSse, gemini, bedrock };
const NAMES = Object.keys(FORMATS);

describe("a fallback model that takes over after a tool call", () => {
  const servers = {};
  const environment = { ...process.env };
  let world;
  let manager;
  withSharedWorkers();

  before(async () => {
    world = await World.create();
    const providers = {};
    for (const [name, format] of Object.entries(FORMATS)) {
      servers[name] = await WireServer.start(format);
      const { api, apiKey = "stored-key" } = format;
      providers[`wire-${name}`] = {
        baseUrl: servers[name].url,
        api,
        apiKey,
        models: [{ id: "main", reasoning: true }],
      };
      Object.assign(world.env, format.env);
    }
    world.write("agent/models.json", { providers });
    world.write("agent/settings.json", { retry: { enabled: false }, ...codexSse.settings });
    Object.assign(process.env, world.env);
    manager = createSubagentManager({ cwd: world.cwd });
  });
  after(async () => {
    await manager.dispose();
    for (const server of Object.values(servers)) server.close();
    await world.close();
    for (const name of Object.keys(world.env)) delete process.env[name];
    Object.assign(process.env, environment);
  });

  for (const [from, to] of NAMES.flatMap((from) => NAMES.filter((to) => to !== from).map((to) => [from, to]))) {
    it(`starts a new turn, from ${from} to ${to}`, async () => {
      world.write(POOL_SETTINGS, { fallbackModels: [`wire-${to}/main`] });
      const [refusal] = Object.values(FORMATS[from].errors.account);
      const first = servers[from].script(
        { thinking: "Look.", call: { name: "read", args: { path: "README.md" } } },
        refusal,
      );
      const second = servers[to].script({ text: "done" });
      const prompt = `Hand over from ${from} to ${to}.`;
      first.prompt = second.prompt = prompt;

      const run = await manager.run({ prompt, model: `wire-${from}/main`, mode: "foreground" });
      expect(run.value ?? run.error).to.equal("done");
      // A provider checks signatures only after the last user text, so that must come after the other model's call.
      expect(second.requests.map(({ body }) => /A sample project.*taking over this task/s.test(body))).to.eql([true]);
    });
  }
});
