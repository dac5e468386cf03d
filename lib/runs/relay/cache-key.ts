// Providers route a request by its session's ID, to the machine that has its start in the cache.

import type { Api, Model } from "@earendil-works/pi-ai";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { isPlainObject } from "../../input/schemas.ts";

/** Their adapters keep nothing for a session, and send its ID only as a cache key or for affinity. */
const STATELESS = ["openai-completions", "openai-responses", "azure-openai-responses", "mistral-conversations"];

interface Options {
  sessionId?: string;
  onPayload?(payload: unknown): unknown;
}

/** The options of a request that is to share a cache with all that have this key. */
export function withCacheKey<T extends Options>(options: T, key: string, model: Model<Api>, models: ModelRegistry): T {
  if (isStateless(model, models)) return { ...options, sessionId: key };
  // Here the ID also names a WebSocket or a thread, which must stay the run's own.
  const onPayload = async (payload: unknown): Promise<unknown> => {
    const isKeyed = isPlainObject(payload) && payload.prompt_cache_key === options.sessionId;
    const shared = isKeyed ? { ...payload, prompt_cache_key: key } : undefined;
    return (await options.onPayload?.(shared ?? payload)) ?? shared;
  };
  return { ...options, onPayload };
}

function isStateless({ api, provider }: Model<Api>, models: ModelRegistry): boolean {
  const hasOwnTransport =
    models.getRegisteredProviderConfig(provider)?.streamSimple ?? models.getRegisteredNativeProvider(provider);
  return STATELESS.includes(api) && !hasOwnTransport;
}
