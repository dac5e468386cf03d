// The modules that are loaded only when the manager is first used, to keep Pi's start-up fast.

import { hostModules } from "../pi-adapter/host-modules.ts";
import { findSdk, installationOf } from "../pi-adapter/installation.ts";
import type { RpcServer } from "../rpc/server.ts";
import { Manager } from "../runs/manager.ts";
import type { SubagentDependencies } from "./api-types.ts";

export { parentOf } from "../pi-adapter/capture-session.ts";
export { openHeadlessSession } from "../pi-adapter/headless-session.ts";
export { parentAt } from "../runs/earlier-work.ts";

export async function createManager(dependencies: SubagentDependencies, server?: RpcServer): Promise<Manager> {
  return new Manager(installationOf(hostModules()?.sdk ?? (await findSdk()), dependencies, hostModules()?.ai), server);
}
