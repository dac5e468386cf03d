import { namedEvent, SIGNATURE, USAGE } from "../server.js";

export const refusal = (status, code, words, headers) => ({
  status,
  headers,
  words,
  body: { error: { message: words, type: code, param: null, code } },
});

const created = { type: "response.created", response: { id: "resp_1", status: "in_progress" } };

/** The request is accepted with a 200, and refused in the stream. */
export const failure = (code, words) => ({
  words,
  events: [
    created,
    { type: "response.failed", response: { id: "resp_1", status: "failed", error: { code, message: words } } },
  ],
});

export function events({ thinking, text, call, hangs }) {
  const args = JSON.stringify(call?.args);
  const items = [
    thinking && [
      { type: "reasoning", id: "rs_1", summary: [] },
      { type: "response.reasoning_summary_text.delta", delta: thinking },
      { summary: [{ type: "summary_text", text: thinking }], encrypted_content: SIGNATURE },
    ],
    text && [
      { type: "message", id: "msg_1", role: "assistant", content: [] },
      { type: "response.output_text.delta", delta: text },
      { content: [{ type: "output_text", text, annotations: [] }] },
    ],
    call && [
      { type: "function_call", id: "fc_1", call_id: "call_1", name: call.name, arguments: "" },
      { type: "response.function_call_arguments.delta", delta: args },
      { arguments: args },
    ],
  ];
  const content = items.filter(Boolean).flatMap(([item, delta, whole], output_index) => [
    { type: "response.output_item.added", output_index, item },
    { ...delta, output_index },
    { type: "response.output_item.done", output_index, item: { ...item, ...whole } },
  ]);
  if (hangs) return [created, ...content.slice(0, -1)];
  const usage = {
    input_tokens: USAGE.input + USAGE.cacheRead,
    input_tokens_details: { cached_tokens: USAGE.cacheRead },
    output_tokens: USAGE.output,
    total_tokens: USAGE.input + USAGE.cacheRead + USAGE.output,
  };
  return [created, ...content, { type: "response.completed", response: { id: "resp_1", status: "completed", usage } }];
}

const TPM = "for main in organization org-1 on tokens per min (TPM): Limit 30000";
const QUOTA = "You exceeded your current quota, please check your plan and billing details.";
export const RATE = `Rate limit reached ${TPM}, Used 29000, Requested 1350. Please try again in 700ms.`;
export const OVERFLOW = "Your input exceeds the context window of this model. Please adjust your input and try again.";

export const responses = {
  api: "openai-responses",
  events,
  frame: namedEvent,
  errors: {
    wait: {
      "a 429 with Retry-After: 0": refusal(429, "rate_limit_exceeded", RATE, { "retry-after": "0" }),
      "a rate limit in the stream": { ...failure("rate_limit_exceeded", RATE), waitMs: 700 },
    },
    request: {
      "a 429 for its size": refusal(429, "rate_limit_exceeded", `Request too large ${TPM}, Requested 45000.`),
      "a long prompt": failure("context_length_exceeded", OVERFLOW),
    },
    account: {
      "a bad key": refusal(401, "invalid_api_key", "Incorrect API key provided: stor**-key."),
      "a spent quota": refusal(429, "insufficient_quota", QUOTA),
      "a spent quota in the stream": failure("insufficient_quota", QUOTA),
    },
  },
};
