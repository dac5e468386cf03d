import type { Api, AssistantMessage, Model, Usage } from "@earendil-works/pi-ai";
import * as v from "valibot";
import { Environment, opaque } from "./job.ts";

/** A pid alone proves nothing once it has been reused. `start` is ticks since boot on Linux, epoch ms elsewhere. */
export const ProcessId = v.object({ pid: v.pipe(v.number(), v.integer(), v.minValue(1)), start: v.number() });
export type ProcessId = v.InferOutput<typeof ProcessId>;

export const ToolCall = v.object({
  id: v.string(),
  name: v.string(),
  state: v.picklist(["running", "completed", "failed"]),
});
export type ToolCall = v.InferOutput<typeof ToolCall>;

/** Events that only the worker can see. The host gets text and model usage from the streams that it relays. */
export const Report = v.variant("type", [
  v.object({ type: v.literal("tools"), names: v.array(v.string()) }),
  /** `isRisky` is true when the tool runs an extension's code, which could crash the worker. */
  v.object({ type: v.literal("toolCall"), call: ToolCall, isRisky: v.boolean(), detail: v.optional(v.string()) }),
  /** The text so far of an answer that spanned several messages and was never finished. */
  v.object({ type: v.literal("partial"), text: v.string() }),
  v.object({ type: v.literal("usage"), usage: opaque<Usage>() }),
  /** The path and version of each file that a tool call read, and whether it changed one. */
  v.object({ type: v.literal("files"), read: v.array(v.tuple([v.string(), v.string()])), hasWritten: v.boolean() }),
  v.object({ type: v.literal("warning"), text: v.string() }),
  v.object({ type: v.literal("spawned"), process: ProcessId }),
  v.object({ type: v.literal("exited"), pid: v.number(), leftGroup: v.boolean() }),
]);
export type Report = v.InferOutput<typeof Report>;

/** The host's reply to a proposed outcome. Unless the attempt is `over`, the worker goes on and proposes another. */
export type Verdict =
  /** The outcome was accepted, or the attempt had ended already. */
  | { type: "over" }
  /** The work failed its scope check or verify command. `prompt` tells the model what to mend. */
  | { type: "repair"; prompt: string }
  /** The model must first answer a steering message, which the host has already sent. */
  | { type: "unreadSteering" };

/** What an attempt left behind once its session had closed. */
export const AttemptSummary = v.object({ reusable: v.boolean(), ranCommands: v.boolean() });
export type AttemptSummary = v.InferOutput<typeof AttemptSummary>;

export interface VerifyCall {
  command: string;
  timeoutMs: number;
  /** To add to the environment. */
  variables: Record<string, string>;
}

/** `trouble` describes the failure, as a phrase that can follow "The command". It is absent if the command passed. */
export const CommandResult = v.object({ trouble: v.optional(v.string()), output: v.string() });
export type CommandResult = v.InferOutput<typeof CommandResult>;

export const RequestHook = v.picklist(["transformHeaders", "onPayload", "onResponse", "onProviderStreamEvent"]);
export type RequestHook = v.InferOutput<typeof RequestHook>;

export const ModelRequest = v.object({
  callId: v.number(),
  method: v.picklist(["stream", "streamSimple"]),
  model: opaque<Model<Api>>(),
  /** `context` and `options` are JSON, since tools and extensions put values in them that cannot be cloned. */
  context: v.string(),
  options: v.string(),
  /** The hooks that something in the child listens to. The host does not wait for the others. */
  hooks: v.array(RequestHook),
  /** Present for a turn of the conversation, absent for a side request such as a compaction. */
  turn: v.optional(v.object({ steersSeen: v.number(), envChanges: v.optional(Environment) })),
  /** True for a side request that only keeps the conversation in the provider's cache. */
  isWarming: v.boolean(),
});
export type ModelRequest = v.InferOutput<typeof ModelRequest>;

/** The end of a model request. A provider's error is a message too. */
export interface ModelAnswer {
  message: AssistantMessage;
  /** Whether the request failed in a way that no retry can mend. */
  isPermanentFault?: boolean;
  /** Present for a turn in a shared worker: the time until which the attempt is sure to stay in that worker. */
  trustedUntil?: number;
}

const Block = opaque<AssistantMessage["content"][number]>();

/** A model's stream event without the partial message, whose size would make a long answer cost quadratic time. */
export const StreamDelta = v.variant("type", [
  v.object({ type: v.literal("start"), message: opaque<AssistantMessage>() }),
  v.object({ type: v.literal("open"), index: v.number(), block: Block }),
  v.object({ type: v.literal("append"), index: v.number(), text: v.string() }),
  v.object({ type: v.literal("close"), index: v.number(), block: Block }),
]);
export type StreamDelta = v.InferOutput<typeof StreamDelta>;

/** A call on the parent's model runtime that needs its credentials or its routers. */
export const RuntimeCall = v.object({
  method: v.picklist(["resolveModel", "getAuth", "getAvailableOfType", "classify", "generateImages"]),
  args: v.string(),
});
export type RuntimeCall = v.InferOutput<typeof RuntimeCall>;

const Asked = { callId: v.number(), title: v.string(), timeout: v.optional(v.number()) };

export const Question = v.variant("kind", [
  v.object({ ...Asked, kind: v.literal("confirm"), message: v.string() }),
  v.object({ ...Asked, kind: v.literal("select"), options: v.array(v.string()) }),
  v.object({ ...Asked, kind: v.literal("input"), placeholder: v.optional(v.string()) }),
]);
export type Question = v.InferOutput<typeof Question>;
export type Answer = string | boolean | undefined;

/** A tool call that has not run yet. Its `input` is JSON. */
export const ProposedCall = v.object({
  callId: v.number(),
  toolName: v.string(),
  toolCallId: v.string(),
  parentToolCallId: v.optional(v.string()),
  input: v.string(),
});
export type ProposedCall = v.InferOutput<typeof ProposedCall>;

/** The result of the parent's permission check on a tool call. */
export interface PermissionDecision {
  block?: { reason?: string; terminate?: boolean };
  /** The call's input as JSON, if a handler rewrote it. */
  input?: string;
  /** The user's answers to the handlers' questions, by each question's key. */
  answers?: Record<string, { answer: Answer }>;
  warnings?: string[];
}
