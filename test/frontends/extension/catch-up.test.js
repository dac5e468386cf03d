import { renameSync } from "node:fs";
import { expect } from "chai";
import { extension } from "../../../lib/frontends/extension/register.ts";
import { createSubagentManager } from "../../../lib/index.ts";
import { findSdk } from "../../../lib/pi/installation.ts";
import { inWorld } from "../../support/hooks.js";
import { isolate } from "../../support/library.ts";
import { never } from "../../support/steps.ts";

/** Opens the conversation in a Pi in this process, and closes it again once `use` has ended. */
async function withConversation({ cwd, agentDir }, sessionManager, use) {
  const sdk = await findSdk();
  const manager = createSubagentManager({ agentDir });
  const extensionFactories = [(pi) => extension(pi, { manager })];
  const resourceLoader = new sdk.DefaultResourceLoader({ cwd, agentDir, extensionFactories });
  await resourceLoader.reload();
  const { session } = await sdk.createAgentSession({ cwd, agentDir, resourceLoader, sessionManager });
  try {
    await session.bindExtensions({});
    return await use(session, manager);
  } finally {
    await session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
    session.dispose();
  }
}

describe("a conversation that is opened again", () => {
  it(
    "forgets a pruned run, but still awaits one that cannot be read now",
    inWorld(async (world, model) => {
      isolate(world);
      const conversation = (await findSdk()).SessionManager.inMemory();
      const [kept, pruned] = await withConversation(world, conversation, async (session, manager) => {
        const context = { extensionContext: session.extensionRunner.createContext() };
        const launch = async () => (await manager.run({ prompt: model.script(never).prompt }, context)).id;
        return [await launch(), await launch()];
      });
      /** All that the model has been told, by the first prompt after reopening. */
      const toldOnReopening = async () => {
        const script = model.script("ok");
        await withConversation(world, conversation, (session) => session.prompt(script.prompt));
        return script.requests[0].users.join("\n");
      };
      const remover = createSubagentManager({ agentDir: world.agentDir });
      const { store } = await remover.manager();
      await store.remove((await store.find(pruned)).record).finally(() => remover.dispose());

      renameSync(world.path("agent/subagents/store"), world.path("store"));
      world.write("agent/subagents/store", "not a database's folder");
      expect(await toldOnReopening()).not.to.contain(kept);

      world.remove("agent/subagents/store");
      renameSync(world.path("store"), world.path("agent/subagents/store"));
      expect(await toldOnReopening())
        .to.contain(kept)
        .and.not.to.contain(pruned);
      const seen = conversation.getEntries().filter(({ data }) => data?.step === "seen");
      expect(seen.map(({ data }) => data.id)).to.eql([pruned]);
    }),
  );
});
