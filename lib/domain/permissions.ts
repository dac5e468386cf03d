// Types for the permission check, in which a parent's `tool_call` handlers allow or block its runs' tool calls.

import * as v from "valibot";
import { ParentFlags, SEARCH_TOOLS } from "../../protocol/job.ts";
import { type Answer, type PermissionDecision, ProposedCall, type Question } from "../../protocol/messages.ts";
import { Owner } from "./owner.ts";

/** A run's tool call, with the details of the run that the permission check needs. */
export const CallToCheck = v.object({
  ...ProposedCall.entries,
  runId: v.string(),
  cwd: v.string(),
  hasUI: v.boolean(),
  /** Whether the parent's model had this tool at the launch. */
  wasActive: v.boolean(),
});
export type CallToCheck = v.InferOutput<typeof CallToCheck>;

/** Enough to tell which tool calls a parent would certainly allow. */
export const Restrictions = v.object({
  hasHandlers: v.boolean(),
  /** The tools that the parent's model may use now, if that is known. */
  usableTools: v.optional(v.array(v.string())),
  /** The paths of the extensions that may hold a block only in the parent's memory. */
  heldInMemory: v.optional(v.array(v.string())),
});
export type Restrictions = v.InferOutput<typeof Restrictions>;

/** The state that the offline permission checker needs in order to decide as the parent would. */
export const PermissionState = v.object({
  cwd: v.string(),
  trusted: v.boolean(),
  /** Whether the parent is a user's conversation, whose state may change after this snapshot. */
  isLive: v.boolean(),
  /** The process that has the conversation. */
  owner: Owner,
  /** The paths of the extensions that handle `tool_call`. */
  extensions: v.array(v.string()),
  flags: ParentFlags.entries.extensionFlags,
  /** What extensions have saved in the conversation. */
  entries: v.array(v.object({ customType: v.string(), data: v.optional(v.unknown()) })),
  /** The conversation's file, which also holds the entries that extensions save later. */
  sessionFile: v.optional(v.string()),
  restrictions: v.optional(Restrictions),
});
export type PermissionState = v.InferOutput<typeof PermissionState>;

/** A search tool stays allowed while the parent has a shell, since the parent could search with that. */
export function isTurnedOff({ toolName, wasActive }: CallToCheck, { usableTools }: Restrictions): boolean {
  const equivalents = SEARCH_TOOLS.includes(toolName) ? [toolName, "bash", "powershell"] : [toolName];
  return wasActive && !!usableTools && !equivalents.some((name) => usableTools.includes(name));
}

export function turnedOffDecision({ toolName }: CallToCheck): PermissionDecision {
  return { block: { reason: `${toolName} has been turned off in the parent, and so here too.` } };
}

export type Ask = (question: Question, signal: AbortSignal) => Promise<Answer>;

export interface PermissionChecker {
  /** The handlers' questions go to `ask`. If the promise rejects, the tool call is blocked. */
  checkToolCall(call: CallToCheck, ask: Ask, signal: AbortSignal): Promise<PermissionDecision>;
  permissionState(): PermissionState;
  /** Present for a live session. */
  restrictions?(): Restrictions;
  /** Present for a live session. It calls the listener after some changes, not all. Returns the function that ends that. */
  onRestrictionsChange?(listener: () => void): () => void;
}
