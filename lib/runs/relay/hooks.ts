// A request's hooks are functions in the worker, but the provider calls them on the main thread.

import type { ProviderResponse } from "@earendil-works/pi-ai";
import type { ModelRequest, RequestHook } from "../../../protocol/messages.ts";
import { unlessAborted } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import type { Placement } from "../attempt/placement.ts";
import { responseIn } from "./provider-errors.ts";

/** A request must not go out without what the child's extensions would have changed in these. */
const CHANGE_THE_REQUEST: RequestHook[] = ["transformHeaders", "onPayload"];

/** Returns the options that forward each hook to the worker. `onResponse` is told the provider's status and headers. */
export function relayedHooks(
  { callId, hooks }: ModelRequest,
  { guest, abandoned }: Placement,
  signal: AbortSignal,
  onResponse: (response: ProviderResponse) => void,
): Partial<Record<RequestHook, (value: never) => unknown>> {
  const ask = (name: RequestHook, value: unknown): Promise<unknown> => {
    const { sent, restore } = toCloneable(value);
    return unlessAborted(abandoned, unlessAborted(signal, guest.hook(callId, name, sent).then(restore)));
  };
  const inWorker = async (name: RequestHook, value: unknown): Promise<unknown> => {
    const result = abandoned.aborted ? undefined : await ask(name, value);
    if (abandoned.aborted && CHANGE_THE_REQUEST.includes(name)) throw new Error("The run has moved.");
    return result;
  };
  return {
    ...Object.fromEntries(hooks.map((name) => [name, (value: unknown) => inWorker(name, value)])),
    onResponse: async ({ status, headers }: ProviderResponse) => {
      onResponse({ status, headers });
      // Pi itself reads the headers, to warn that a provider has begun to bill by use. If no extension listens too, the
      // request neither waits for that nor fails with it.
      const seen = inWorker("onResponse", { status, headers });
      if (hooks.includes("onResponse")) await seen;
      else seen.catch(ignore);
    },
    onProviderStreamEvent: (event: unknown) => {
      const refusal = responseIn(event);
      if (refusal) onResponse(refusal);
      return hooks.includes("onProviderStreamEvent") ? inWorker("onProviderStreamEvent", event) : undefined;
    },
  };
}

/**
 * Returns a copy of the value that can be sent to a worker, and a function that puts the omitted functions and signals
 * back into the worker's reply. Gemini's payload, for example, contains the request's abort signal.
 */
function toCloneable(value: unknown): { sent: unknown; restore(answer: unknown): unknown } {
  const omitted: { path: string[]; part: unknown }[] = [];
  const strip = (part: unknown, path: string[]): unknown => {
    if (typeof part === "function" || part instanceof EventTarget) {
      omitted.push({ path, part });
      return undefined;
    }
    if (Array.isArray(part)) return part.map((item, at) => strip(item, [...path, String(at)]));
    if (!isObject(part) || Object.getPrototypeOf(part) !== Object.prototype) return part;
    return Object.fromEntries(Object.entries(part).map(([key, item]) => [key, strip(item, [...path, key])]));
  };
  return {
    sent: strip(value, []),
    restore(answer) {
      for (const { path, part } of omitted) {
        const holder = path.slice(0, -1).reduce((outer, key) => (isObject(outer) ? outer[key] : undefined), answer);
        if (isObject(holder)) holder[path.at(-1) as string] ??= part;
      }
      return answer;
    },
  };
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}
