// Everything that waits to be loaded until the first run.
import { findSdk, installationOf } from "../launch/installation.ts";
import { Manager } from "../runs/manager.ts";
import type { SubagentDependencies } from "./api.ts";
import { hostModules } from "./host-modules.ts";

export { parentOf } from "./capture-session.ts";
export { openStandalone } from "./standalone.ts";

export async function createManager(dependencies: SubagentDependencies): Promise<Manager> {
  return new Manager(installationOf(hostModules()?.sdk ?? (await findSdk()), dependencies, hostModules()?.ai));
}
