// How a parent's extensions rule on its children's tool calls.

import * as v from "valibot";
import { ParentFlags } from "../../protocol/job.ts";
import { type Answer, type PermissionDecision, ProposedCall, type Question } from "../../protocol/messages.ts";
import { Owner } from "./owner.ts";

/** A run's call, with what the parent cannot know about the run. */
export const CallToCheck = v.object({
  ...ProposedCall.entries,
  runId: v.string(),
  cwd: v.string(),
  hasUI: v.boolean(),
  /** Whether the parent's model had this tool at the launch. */
  wasActive: v.boolean(),
});
export type CallToCheck = v.InferOutput<typeof CallToCheck>;

/** Enough for another process to rule as the parent would if its conversation were opened again. */
export const PermissionState = v.object({
  cwd: v.string(),
  trusted: v.boolean(),
  /** Whether it is a user's conversation, which may come to differ from this. */
  isLive: v.boolean(),
  /** The process that has the conversation. */
  owner: Owner,
  /** The paths of the extensions that handle `tool_call`. */
  extensions: v.array(v.string()),
  flags: ParentFlags.entries.extensionFlags,
  /** What extensions have saved in the conversation. */
  entries: v.array(v.object({ customType: v.string(), data: v.optional(v.unknown()) })),
  /** Where it has those that they save later. */
  sessionFile: v.optional(v.string()),
});
export type PermissionState = v.InferOutput<typeof PermissionState>;

export type Ask = (question: Question, signal: AbortSignal) => Promise<Answer>;

export interface PermissionChecker {
  /** The handlers' questions go to `ask`. A rejection blocks the call. */
  checkToolCall(call: CallToCheck, ask: Ask, signal: AbortSignal): Promise<PermissionDecision>;
  permissionState(): PermissionState;
}
