// How far a batch's cap may lower a request's output limit.

import type { AssistantMessage, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import type { ModelRequest } from "../../../protocol/messages.ts";
import type { RequestSize } from "../../domain/parent.ts";
import { sizeOf } from "./bills.ts";
import { hasOwnTransport } from "./cache-key.ts";

const LEAST_ANSWER_TOKENS = 16_384;
/** Pi's defaults. It treats the levels above "high" as "high". */
const THINKING_BUDGETS = { minimal: 1024, low: 2048, medium: 8192, high: 16_384 };
/** Pi's adapters for these APIs send `maxTokens` to the provider. */
const LIMITED_APIS = [
  "anthropic-messages",
  "azure-openai-responses",
  "bedrock-converse-stream",
  "google-generative-ai",
  "google-interactions",
  "google-vertex",
  "mistral-conversations",
  "openai-codex-responses",
  "openai-completions",
  "openai-responses",
  "pi-messages",
];

export function sizeOfRequest(request: ModelRequest, models: ModelRegistry): RequestSize {
  const { model } = request;
  const options: SimpleStreamOptions = JSON.parse(request.options);
  const thinking = model.reasoning ? thinkingBudgetOf(options) : 0;
  // For some APIs, Pi adds the thinking budget to the limit that the caller gave.
  const maxTokens = options.maxTokens && Math.min(options.maxTokens + thinking, model.maxTokens || Infinity);
  const size = sizeOf(model, JSON.parse(request.context), { maxTokens });
  const canBeLowered = !options.maxTokens && obeysLimit(request, options, models);
  return canBeLowered ? { ...size, leastOutput: LEAST_ANSWER_TOKENS + thinking } : size;
}

/** The limit is set on the model too, since Pi fits a thinking budget under that one, and adds it to the other. */
export function withOutputLimit(request: ModelRequest, maxTokens: number): ModelRequest {
  const options = JSON.stringify({ ...JSON.parse(request.options), maxTokens });
  return { ...request, model: { ...request.model, maxTokens }, options };
}

/** The worker has the model go on with a turn's text. Whatever else a limit has cut is of no use. */
export function isCutBeyondUse({ stopReason, content }: AssistantMessage, { turn }: ModelRequest): boolean {
  const hasText = content.some((block) => block.type === "text" && block.text.trim());
  const canGoOn = !!turn && hasText && !content.some(({ type }) => type === "toolCall");
  return stopReason === "length" && !canGoOn;
}

function thinkingBudgetOf({ reasoning, thinkingBudgets }: SimpleStreamOptions): number {
  if (!reasoning) return 0;
  const budgets: Record<string, number | undefined> = { ...THINKING_BUDGETS, ...thinkingBudgets };
  return budgets[reasoning] ?? budgets.high ?? 0;
}

/** A limit that never reaches the provider would make the cap reserve too little. */
function obeysLimit({ method, model }: ModelRequest, options: SimpleStreamOptions, models: ModelRegistry): boolean {
  if (method !== "streamSimple" || !LIMITED_APIS.includes(model.api) || hasOwnTransport(model, models)) return false;
  const { compat } = model;
  if (compat && "supportsMaxOutputTokens" in compat && compat.supportsMaxOutputTokens === false) return false;
  // Pi leaves the limit out for a ChatGPT sign-in.
  if (model.api === "openai-responses" && models.isUsingOAuth(model)) return false;
  const sampling = [model.samplingParams, options.samplingParams, model.samplingParamsByThinkingLevel];
  return !/"max_\w*tokens"/.test(JSON.stringify(sampling));
}
