import * as ai from "@earendil-works/pi-ai";
import { expect } from "chai";
import { billOf } from "../../lib/runs/relay/bills.ts";
import { readFault } from "../../lib/runs/relay/provider-errors.ts";
import { noUsage } from "../../lib/shared/pi/sdk.ts";

const failed = (errorMessage) => ({ stopReason: "error", errorMessage, content: [], usage: noUsage() });

/** For each kind: the words as an adapter gives them, the status if it saw one, and the delay that they name. */
const FAULTS = {
  wait: [
    ["429 status code (no body)", 429],
    ['{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}', 200],
    ["Throttling error: Too many tokens, please wait before trying again.", 200],
    ["429 Rate limit reached on requests per min (RPM): Limit 3. Add a payment method at /account/billing.", 429],
    ["429 Rate limit reached on tokens per day (TPD). Try again in 1m12.5s. See /settings/billing", 429, 72_500],
    ["You have hit your ChatGPT usage limit.", 429],
  ],
  overflow: [
    ["400 This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.", 400],
    ["400 the request exceeds the available context size, try increasing it", 400],
  ],
  request: [
    ["413 Request too large for model `main` on tokens per minute (TPM): Limit 6000. See /settings/billing", 413],
    ['403 main requires moderation. Your input was flagged for "violence".', 403],
    ["You do not have permission to access the File abc123 or it may not exist.", 403],
  ],
  model: [["404 The model `mian` does not exist or you do not have access to it.", 404]],
  account: [
    ["401 status code (no body)", 401],
    ["402 Insufficient Balance", 402],
    ["403 Country, region, or territory not supported", 403],
    ["400 You have reached your specified API usage limits. You will regain access on 2030-01-01.", 400],
    ["429 Rate limit exceeded: free-models-per-day", 429],
    ["429 Rate limit reached on tokens per day (TPD). Please try again in 2h3m.", 429, 7_380_000],
    ["You have hit your ChatGPT usage limit (plus plan). Try again in ~5 min.", 429, 300_000],
    ["Could not load credentials from any providers"],
  ],
  other: [
    ["500 The server had an error while processing your request.", 500],
    ["502 <html><title>502 Bad Gateway</title></html>", 502],
    ["terminated: other side closed (UND_ERR_SOCKET)", 200],
    ["Connection error."],
    ["400 Invalid schema for function 'set_usage_limit': 'unauthorized' is not of type 'object'.", 400],
    ["400 Invalid 'messages[401].content': string too long.", 400],
    ["OpenAI Responses stream completed with an unfinished tool call: billing_quota (call_1|fc_1)", 200],
    ["Provider stopped with: SAFETY"],
  ],
};

describe("a provider's error", () => {
  for (const [kind, faults] of Object.entries(FAULTS)) {
    it(`is read as ${kind}`, () => {
      for (const [words, status, waitMs] of faults)
        expect(readFault(failed(words), status && { status, headers: {} }, ai), words).to.eql({ kind, waitMs });
    });
  }

  it("is billed if the stream broke while the model thought in silence, and not if it was a refusal", () => {
    const size = () => ({ model: { cost: { input: 1, output: 1 } }, input: 500, maxOutput: 100 });
    const billed = (message, status) => billOf(message, { isAborted: false, status }, size).usage.input;
    expect([
      billed(failed("terminated: other side closed"), 200),
      billed({ ...failed("WebSocket closed 1006"), responseId: "resp_1" }),
      billed(failed("WebSocket closed 1006")),
      billed(failed("Rate limit reached. It will reset soon."), 200),
    ]).to.eql([500, 500, 0, 0]);
  });
});
