import { createSubagentManager } from "../../lib/index.ts";
import { withSharedWorkers } from "../support/warm-workers.js";
import { POOL_SETTINGS, World } from "../support/world.ts";
import { WireServer } from "./server.js";

/** Dollars for a million tokens. */
export const PRICES = { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 0 };

/** A world whose only model speaks this format, and a manager in it, for all the tests of a suite. */
export function sharedProvider(format, { settings, pool = {}, prepare } = {}) {
  const shared = {};
  let replaced = [];
  withSharedWorkers();
  before(async () => {
    const [world, server] = await Promise.all([World.create(), WireServer.start(format)]);
    const { api, apiKey = "stored-key" } = format;
    const models = [{ id: "main", reasoning: true, cost: PRICES, contextWindow: 200_000 }];
    world.write("agent/models.json", { providers: { wire: { baseUrl: server.url, api, apiKey, models } } });
    // Pi retries at once here, so a pause can only be the batch's, and a needless retry shows as a request.
    const retry = { enabled: true, baseDelayMs: 1 };
    const chosen = { defaultProvider: "wire", defaultModel: "main" };
    world.write("agent/settings.json", { ...chosen, retry, ...format.settings, ...settings });
    world.write(POOL_SETTINGS, pool);
    prepare?.(world);
    Object.assign(world.env, format.env);
    replaced = Object.keys(world.env).map((name) => [name, process.env[name]]);
    Object.assign(process.env, world.env);
    Object.assign(shared, { world, server, manager: createSubagentManager({ cwd: world.cwd }) });
  });
  after(async () => {
    await shared.manager.dispose();
    shared.server.close();
    await shared.world.close();
    for (const [name, value] of replaced) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
  });
  return shared;
}

/** Stops a run once its model is seen to be answering, and resolves when the provider has lost the connection. */
export async function stopInMidStream({ server, manager }, text) {
  const script = server.script({ text, hangs: true });
  const answering = Promise.withResolvers();
  const onUpdate = ({ id, progress }) => progress.activity?.kind === "text" && setImmediate(answering.resolve, id);
  const answer = manager.run({ prompt: script.prompt, mode: "foreground" }, { onUpdate });
  const id = await Promise.race([answering.promise, answer.then((ended) => ended.id)]);
  await manager.stop({ id });
  await script.requests[0].closed;
  return { script, run: await manager.inspect({ id }) };
}
