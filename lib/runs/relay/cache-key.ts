// Providers use a request's session ID to route it to the server that has its prefix cached.

import type { Api, Model } from "@earendil-works/pi-ai";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { isPlainObject } from "../../shared/input/schemas.ts";

/** These APIs' adapters keep no session state, and send the session ID only as a cache key or for routing. */
const STATELESS = ["openai-completions", "openai-responses", "azure-openai-responses", "mistral-conversations"];

interface Options {
  sessionId?: string;
  onPayload?(payload: unknown): unknown;
}

/** Returns options that make the request share a prompt cache with all other requests that have this key. */
export function withCacheKey<T extends Options>(options: T, key: string, model: Model<Api>, models: ModelRegistry): T {
  if (isStateless(model, models)) return { ...options, sessionId: key };
  // For other APIs the session ID also names a WebSocket or a thread that runs must not share, so edit the payload.
  const onPayload = async (payload: unknown): Promise<unknown> => {
    const isKeyed = isPlainObject(payload) && payload.prompt_cache_key === options.sessionId;
    const shared = isKeyed ? { ...payload, prompt_cache_key: key } : undefined;
    return (await options.onPayload?.(shared ?? payload)) ?? shared;
  };
  return { ...options, onPayload };
}

/** Whether an extension sends the model's requests, in place of Pi's adapter for its API. */
export function hasOwnTransport({ provider }: Model<Api>, models: ModelRegistry): boolean {
  return !!(models.getRegisteredProviderConfig(provider)?.streamSimple ?? models.getRegisteredNativeProvider(provider));
}

function isStateless(model: Model<Api>, models: ModelRegistry): boolean {
  return STATELESS.includes(model.api) && !hasOwnTransport(model, models);
}
