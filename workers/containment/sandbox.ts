import { AsyncLocalStorage } from "node:async_hooks";
import type { Confinement } from "../../protocol/sandbox.ts";

const sandboxes = new AsyncLocalStorage<Confinement>();

/** Every process that `work` starts, however indirectly, runs in this sandbox. `spawns.ts` puts it there. */
export function confined<T>(confinement: Confinement | undefined, work: () => T): T {
  return confinement ? sandboxes.run(confinement, work) : work();
}

export function currentSandbox(): Confinement | undefined {
  return sandboxes.getStore();
}
