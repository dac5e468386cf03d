import type { Api, AssistantMessage, Model, Usage } from "@earendil-works/pi-ai";
import type { RequestSize } from "../../domain/parent.ts";
import { tokensOf } from "../../domain/record.ts";
import { combineUsage, estimateTokens, estimateUsage } from "../../domain/usage.ts";
import { noUsage } from "../../shared/pi/sdk.ts";
import { isBrokenStream } from "./provider-errors.ts";

/** Anthropic's first event reports up to this many output tokens, so such a count is not the final one. */
const INITIAL_OUTPUT_TOKENS = 8;

export function sizeOf(model: Model<Api>, context: unknown, { maxTokens }: { maxTokens?: number }): RequestSize {
  return { model, input: estimateTokens(context), maxOutput: maxTokens ?? model.maxTokens ?? 0 };
}

export function isIncomplete({ stopReason }: AssistantMessage): boolean {
  return stopReason === "error" || stopReason === "aborted";
}

/**
 * Returns a request's usage. A request that the provider accepted is billed, so its usage is estimated if the provider
 * never reported all of it. A refused request is not billed.
 */
export function billOf(
  message: AssistantMessage,
  { isAborted, status }: { isAborted: boolean; status: number | undefined },
  size: () => RequestSize,
): { usage: Usage; isEstimated: boolean } {
  const reported = combineUsage(noUsage(), message.usage, 1);
  const hasFailed = message.stopReason === "error" && !isAborted;
  // A WebSocket has no HTTP status, only a response ID. An open stream may still contain nothing but a refusal.
  const hasOpened = status === 200 || !!message.responseId;
  const wasAccepted = message.content.length > 0 || (hasOpened && (!hasFailed || isBrokenStream(message)));
  const isFinalUsage = (): boolean => {
    if (hasFailed) return reported.output > INITIAL_OUTPUT_TOKENS && !isBrokenStream(message);
    // Some providers, such as Gemini, report counts in mid-stream, and those are not final.
    return tokensOf(reported) > 0 && !isIncomplete(message) && message.stopReason !== "pending";
  };
  const isEstimated = wasAccepted && !isFinalUsage();
  return { usage: isEstimated ? estimateUsage({ ...message, usage: reported }, size()) : message.usage, isEstimated };
}
