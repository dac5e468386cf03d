import { namedEvent, SIGNATURE, USAGE } from "../server.js";

const errorOf = (type, message) => ({ type: "error", error: { type, message } });
const refusal = (status, type, words, headers) => ({ status, headers, words, body: errorOf(type, words) });

const usage = { input_tokens: USAGE.input, cache_read_input_tokens: USAGE.cacheRead, output_tokens: 2 };
const start = { type: "message_start", message: { id: "msg_1", role: "assistant", model: "main", content: [], usage } };

function events({ thinking, text, call, hangs }) {
  const blocks = [
    thinking && [
      { type: "thinking", thinking: "" },
      { type: "thinking_delta", thinking },
      { type: "signature_delta", signature: SIGNATURE },
    ],
    text && [
      { type: "text", text: "" },
      { type: "text_delta", text },
    ],
    call && [
      { type: "tool_use", id: "toolu_1", name: call.name, input: {} },
      { type: "input_json_delta", partial_json: JSON.stringify(call.args) },
    ],
  ];
  const content = blocks
    .filter(Boolean)
    .flatMap(([content_block, ...deltas], index) => [
      { type: "content_block_start", index, content_block },
      ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
      { type: "content_block_stop", index },
    ]);
  if (hangs) return [start, ...content.slice(0, -1)];
  const delta = { stop_reason: call ? "tool_use" : "end_turn" };
  const end = [{ type: "message_delta", delta, usage: { output_tokens: USAGE.output } }, { type: "message_stop" }];
  return [start, ...content, ...end];
}

const RATE = "This request would exceed the rate limit for your organization of 30,000 input tokens per minute.";

export const anthropic = {
  api: "anthropic-messages",
  events,
  frame: namedEvent,
  errors: {
    wait: {
      "a 529": refusal(529, "overloaded_error", "Overloaded"),
      "an overload in the stream": { events: [errorOf("overloaded_error", "Overloaded")] },
      "a 429": { ...refusal(429, "rate_limit_error", RATE, { "retry-after": "1" }), waitMs: 1000 },
    },
    request: {
      "a long prompt": refusal(400, "invalid_request_error", "prompt is too long: 215000 tokens > 200000 maximum"),
      "a 413": refusal(413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
    },
    account: {
      "a bad key": refusal(401, "authentication_error", "invalid x-api-key"),
      "no credit": refusal(400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
      "a Retry-After of hours": {
        ...refusal(429, "rate_limit_error", "This request would exceed your account's rate limit.", {
          "retry-after": "7200",
        }),
        resetsInMs: 7_200_000,
      },
    },
  },
};
