import type { Api, AssistantMessage, Model, Usage } from "@earendil-works/pi-ai";
import type { RequestSize } from "../../domain/parent.ts";
import { tokensOf } from "../../domain/record.ts";
import { combineUsage, estimateTokens, estimateUsage } from "../../domain/usage.ts";
import { noUsage } from "../../shared/pi.ts";
import { isBrokenStream } from "../provider-errors.ts";

/** Anthropic's first event counts the few tokens that it has written by then. */
const OUTPUT_TOLD_AT_START = 8;

export function sizeOf(model: Model<Api>, context: unknown, { maxTokens }: { maxTokens?: number }): RequestSize {
  return { model, input: estimateTokens(context), mostOutput: maxTokens ?? model.maxTokens ?? 0 };
}

export function isCut({ stopReason }: AssistantMessage): boolean {
  return stopReason === "error" || stopReason === "aborted";
}

/** A request that the provider took up is billed, whether or not its usage ever came. One that it refused is not. */
export function billOf(
  message: AssistantMessage,
  { isAborted, status }: { isAborted: boolean; status: number | undefined },
  size: () => RequestSize,
): { usage: Usage; isEstimated: boolean } {
  const told = combineUsage(noUsage(), message.usage, 1);
  const hasFailed = message.stopReason === "error" && !isAborted;
  // A WebSocket has no status. A stream may also open only to carry the refusal.
  const hasOpened = status === 200 || !!message.responseId;
  const wasTakenUp = message.content.length > 0 || (hasOpened && (!hasFailed || isBrokenStream(message)));
  const isWhole = (): boolean => {
    if (hasFailed) return told.output > OUTPUT_TOLD_AT_START && !isBrokenStream(message);
    // A count from mid-stream, such as Gemini's, is not the last.
    return tokensOf(told) > 0 && !isCut(message) && message.stopReason !== "pending";
  };
  const isEstimated = wasTakenUp && !isWhole();
  return { usage: isEstimated ? estimateUsage({ ...message, usage: told }, size()) : message.usage, isEstimated };
}
