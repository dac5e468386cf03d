// The modules that are loaded only when the manager is first used, to keep Pi's start-up fast.

import { hostModules } from "../../pi/host-modules.ts";
import { findSdk, installationOf } from "../../pi/installation.ts";
import { Manager } from "../../runs/service/manager.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { RpcServer } from "../../system/rpc/server.ts";
import type { SubagentDependencies } from "./library/api-types.ts";

export { parentOf } from "../../pi/capture-session.ts";
export { openHeadlessSession } from "../../pi/headless-session.ts";
export { parentAt } from "../../runs/service/earlier-work.ts";

export async function createManager(
  dependencies: SubagentDependencies,
  server?: RpcServer,
  store?: RunStore,
): Promise<Manager> {
  const installation = installationOf(hostModules()?.sdk ?? (await findSdk()), dependencies, hostModules()?.ai);
  return new Manager(installation, server, store);
}
