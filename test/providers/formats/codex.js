import { namedEvent } from "../server.js";
import { events, failure, OVERFLOW, RATE, refusal } from "./responses.js";

const RESETS_IN_S = 3 * 3600;
/** The adapter reads the account from the token, and checks no signature. */
const claims = { "https://api.openai.com/auth": { chatgpt_account_id: "account-1" } };

const usageLimit = {
  status: 429,
  words: "usage limit",
  resetsInMs: RESETS_IN_S * 1000,
  get body() {
    const reset = { resets_at: Math.round(Date.now() / 1000) + RESETS_IN_S, resets_in_seconds: RESETS_IN_S };
    const message = "The usage limit has been reached";
    return { error: { type: "usage_limit_reached", message, plan_type: "plus", ...reset } };
  },
};

export const codexSse = {
  api: "openai-codex-responses",
  apiKey: `header.${btoa(JSON.stringify(claims))}.signature`,
  settings: { transport: "sse" },
  events,
  frame: namedEvent,
  errors: {
    wait: {
      "a 429": refusal(429, "rate_limit_exceeded", "Rate limit exceeded"),
      "a rate limit in the stream": { ...failure("rate_limit_exceeded", RATE), waitMs: 700 },
    },
    request: { "a long prompt": failure("context_length_exceeded", OVERFLOW) },
    account: {
      "the usage limit": usageLimit,
      "an expired token": refusal(401, "token_expired", "Provided authentication token is expired."),
    },
  },
};

export const codexWebSocket = { ...codexSse, settings: { transport: "auto" }, isWebSocket: true };
