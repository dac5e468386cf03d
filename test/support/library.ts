import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import {
  createSubagentManager,
  type SubagentContext,
  type SubagentDependencies,
  type Subagents,
} from "../../lib/index.ts";
import { findSdk } from "../../lib/pi/installation.ts";
import type { World } from "./world.ts";

/** Points this process at the world, for tests that use the library. */
export function isolate({ env }: World): void {
  Object.assign(process.env, env);
}

/** A manager in this process, with the context of a real Pi session, as a host that embeds Pi would have it. */
export async function embed(
  world: World,
  dependencies: SubagentDependencies = {},
): Promise<{ manager: Subagents; context: SubagentContext }> {
  isolate(world);
  const sdk = await findSdk();
  const { session } = await sdk.createAgentSession({
    cwd: world.cwd,
    agentDir: world.agentDir,
    sessionManager: sdk.SessionManager.inMemory(),
  });
  const extensionContext: ExtensionContext = session.extensionRunner.createContext();
  return {
    manager: createSubagentManager({ agentDir: world.agentDir, ...dependencies }),
    context: { extensionContext },
  };
}
