// Everything that waits to be loaded until the first run.
import { findSdk, installationOf } from "../launch/installation.ts";
import { Manager } from "../runs/manager.ts";
import type { SubagentDependencies } from "./api.ts";
import { hostModules } from "./host-modules.ts";

export { answerOf, statusOf } from "../runs/views.ts";
export { parentOf } from "./parent.ts";
export { openStandalone } from "./standalone.ts";

export async function createManager(dependencies: SubagentDependencies): Promise<Manager> {
  return new Manager(installationOf(hostModules()?.sdk ?? (await findSdk()), dependencies));
}
