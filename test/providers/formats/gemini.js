import { SIGNATURE, USAGE } from "../server.js";

const refusal = (code, status, words, details) => ({
  status: code,
  words: words.split("\n")[0],
  body: { error: { code, message: words, status, details } },
});

/** The words are the same for a minute's quota and a day's, and so is the short delay. Only the ID tells them apart. */
const quota = (quotaId) =>
  refusal(
    429,
    "RESOURCE_EXHAUSTED",
    "You exceeded your current quota, please check your plan and billing details.\n" +
      "* Quota exceeded for metric: generativelanguage.googleapis.com/generate_content_free_tier_requests, limit: 10\n" +
      "Please retry in 0.8s.",
    [
      { "@type": "type.googleapis.com/google.rpc.QuotaFailure", violations: [{ quotaId, quotaValue: "10" }] },
      { "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: "0s" },
    ],
  );

function events({ thinking, text, call, hangs }) {
  const parts = [
    thinking && { text: thinking, thought: true },
    text && { text },
    call && { functionCall: call, thoughtSignature: SIGNATURE },
  ];
  const prompt = { promptTokenCount: USAGE.input + USAGE.cacheRead, cachedContentTokenCount: USAGE.cacheRead };
  const chunk = (part, candidate, counts) => ({
    candidates: [{ content: { role: "model", parts: [part] }, ...candidate }],
    usageMetadata: { ...prompt, ...counts },
  });
  // Each chunk has a running count, which lags behind the text.
  const content = parts.filter(Boolean).map((part) => chunk(part, {}, { candidatesTokenCount: 12 }));
  const counts = { candidatesTokenCount: USAGE.output - 10, thoughtsTokenCount: 10 };
  return hangs ? content : [...content, chunk({ text: "" }, { finishReason: "STOP" }, counts)];
}

export const gemini = {
  api: "google-generative-ai",
  events,
  frame: (event) => `data: ${JSON.stringify(event)}\r\n\r\n`,
  errors: {
    wait: {
      "a minute's quota": { ...quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"), waitMs: 800 },
      "a 503": refusal(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    },
    request: {
      "a long prompt": refusal(
        400,
        "INVALID_ARGUMENT",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
      ),
    },
    account: {
      "a bad key": refusal(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.", [
        { "@type": "type.googleapis.com/google.rpc.ErrorInfo", reason: "API_KEY_INVALID" },
      ]),
      "a day's quota": quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    },
  },
};
