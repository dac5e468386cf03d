import { createServer } from "node:http2";
import { EventStreamCodec } from "@smithy/eventstream-codec";
import { SIGNATURE, USAGE } from "../server.js";

const codec = new EventStreamCodec(
  (bytes) => Buffer.from(bytes).toString(),
  (text) => Buffer.from(text),
);

const refusal = (status, type, words) => ({
  status,
  words,
  headers: { "x-amzn-errortype": type },
  body: { message: words },
});

function frame([name, payload]) {
  const kind = name.endsWith("Exception") ? "exception" : "event";
  const headers = { ":message-type": kind, [`:${kind}-type`]: name, ":content-type": "application/json" };
  return codec.encode({
    headers: Object.fromEntries(Object.entries(headers).map(([key, value]) => [key, { type: "string", value }])),
    body: Buffer.from(JSON.stringify(payload)),
  });
}

function events({ thinking, text, call, hangs }) {
  const blocks = [
    thinking && [
      { delta: { reasoningContent: { text: thinking } } },
      { delta: { reasoningContent: { signature: SIGNATURE } } },
    ],
    text && [{ delta: { text } }],
    call && [
      { start: { toolUse: { toolUseId: "tooluse_1", name: call.name } } },
      { delta: { toolUse: { input: JSON.stringify(call.args) } } },
    ],
  ];
  const content = blocks
    .filter(Boolean)
    .flatMap((steps, contentBlockIndex) => [
      ...steps.map((step) => [step.start ? "contentBlockStart" : "contentBlockDelta", { ...step, contentBlockIndex }]),
      ["contentBlockStop", { contentBlockIndex }],
    ]);
  const start = ["messageStart", { role: "assistant" }];
  if (hangs) return [start, ...content.slice(0, -1)];
  const usage = { inputTokens: USAGE.input, outputTokens: USAGE.output, cacheReadInputTokens: USAGE.cacheRead };
  return [start, ...content, ["messageStop", { stopReason: call ? "tool_use" : "end_turn" }], ["metadata", { usage }]];
}

const TOKENS = "Too many tokens, please wait before trying again.";

export const bedrock = {
  api: "bedrock-converse-stream",
  createServer,
  contentType: "application/vnd.amazon.eventstream",
  env: {
    // With these, the SDK looks nowhere else for credentials or a region.
    AWS_ACCESS_KEY_ID: "sample-id",
    AWS_SECRET_ACCESS_KEY: "sample-secret",
    AWS_REGION: "us-east-1",
    AWS_EC2_METADATA_DISABLED: "true",
    // Its own retries come after a random delay, and would be counted as ours.
    AWS_MAX_ATTEMPTS: "1",
  },
  events,
  frame,
  errors: {
    wait: {
      "a 429": refusal(429, "ThrottlingException", "Too many requests, please wait before trying again."),
      "throttling in the stream": { events: [["throttlingException", { message: TOKENS }]] },
      "a 503": refusal(503, "ServiceUnavailableException", "Too many connections, please wait before trying again."),
    },
    request: {
      "a long prompt": refusal(400, "ValidationException", "Input is too long for requested model."),
      "an unknown model": refusal(400, "ValidationException", "The provided model identifier is invalid."),
    },
    account: {
      "an expired token": refusal(
        403,
        "ExpiredTokenException",
        "The security token included in the request is expired",
      ),
      "a bad signature": refusal(
        403,
        "InvalidSignatureException",
        "The request signature we calculated does not match the signature you provided.",
      ),
      "a day's quota": refusal(429, "ThrottlingException", "Too many tokens per day, please wait before trying again."),
    },
  },
};
