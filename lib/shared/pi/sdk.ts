import type { Usage } from "@earendil-works/pi-ai";

/** Pi's SDK. It is handed over at run time, because Pi installs an extension without a copy of itself. */
export type Sdk = typeof import("@earendil-works/pi-coding-agent");

export type Ai = typeof import("@earendil-works/pi-ai");

/** Set on a worker's global object, so that this extension does nothing if it is loaded inside a worker. */
export const IN_WORKER: unique symbol = Symbol.for("pi-subagent-pool.worker");

/** Imports the first of these modules that loads, and otherwise fails with the first one's error. */
export async function importSdk(urls: string[]): Promise<Sdk> {
  const errors: unknown[] = [];
  for (const url of urls) {
    try {
      return await import(url);
    } catch (error) {
      errors.push(error);
    }
  }
  throw errors[0];
}

/** The JSON of a call's arguments. A signal cannot cross a port; the receiver supplies its own. */
export function toWire(value: unknown): string {
  return JSON.stringify(value, (_key, part) => (part instanceof AbortSignal ? undefined : part));
}

export function noUsage(): Usage {
  const none = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  return { ...none, totalTokens: 0, cost: { ...none, total: 0 } };
}
