import module from "node:module";
import { getEnvironmentData, setEnvironmentData } from "node:worker_threads";
import { importSdk, type Sdk } from "../../lib/shared/pi/sdk.ts";
import { type EditedChunks, editChunks, LATER } from "./deferrals.ts";

/** Imports Pi whole, with every export, but leaves unbuilt what `deferrals.ts` lists. */
export function importPi(piModules: string[]): Promise<Sdk> {
  // Bun has no such hooks.
  if (!module.registerHooks) return importSdk(piModules);
  const entry = piModules[0] as string;
  const chunks = (getEnvironmentData(entry) as EditedChunks | undefined) ?? editChunks(entry);
  Object.assign(globalThis, { [Symbol.for(LATER)]: later });
  const hooks = module.registerHooks({
    load(url, context, next) {
      const source = chunks.get(url);
      return source ? { format: "module", source, shortCircuit: true } : next(url, context);
    },
  });
  return importSdk(piModules).finally(() => hooks.deregister());
}

/** Makes the edits once, for all the threads that this one will start. */
export function prepareForThreads(entry: string): void {
  setEnvironmentData(entry, editChunks(entry));
}

function later(make: () => object): object {
  let made: object | undefined;
  const get = (_: object, key: PropertyKey): unknown => {
    made ??= make();
    const value = Reflect.get(made, key);
    // A method of a built-in class refuses any `this` but the real one.
    return typeof value === "function" && !Object.hasOwn(made, key) ? value.bind(made) : value;
  };
  return new Proxy({}, { get });
}
