// Resumes a conversation from the end of its transcript.

import { readFileSync, truncateSync } from "node:fs";
import { dirname } from "node:path";
import type { AssistantMessage, ToolResultMessage } from "@earendil-works/pi-ai";
import type { AgentSession, SessionEntry, SessionManager } from "@earendil-works/pi-coding-agent";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import { mask, maskAll } from "../../../lib/shared/text/secrets.ts";
import { type Job, RUN_START, type RunStart } from "../../../protocol/job.ts";
import { beforePersisting } from "../pi-internals.ts";
import { textOf } from "./answers.ts";

const INTERRUPTED =
  "This call was interrupted, and was not run again. It may have had some or all of its effects, so check before you repeat it.";
/** Providers check the signatures of the tool calls since the last user message, and another model's have none. */
const HANDOVER = "You are taking over this task from another model. Go on from where it stopped.";
const EARLY_RESULT = "subagent-early-result";

type EarlyResult = Pick<ToolResultMessage, "toolCallId" | "content" | "isError">;

export interface ResumePoint {
  /** The message to send before the model continues, if any. */
  opening: string | undefined;
  /** The task's last finished turn, unless a user message came after it. */
  last: AssistantMessage | undefined;
  /** The user messages that no finished turn has answered. */
  unanswered: string[];
}

/** Opens the transcript, after dropping a half-written last line. Adds a result for each interrupted tool call. */
export function openTranscript(sdk: Sdk, job: Job): { transcript: SessionManager; resumePoint: ResumePoint } {
  const { transcriptPath, cwd } = job;
  dropPartialLine(transcriptPath);
  const transcript = sdk.SessionManager.open(transcriptPath, dirname(transcriptPath), cwd);
  beforePersisting(transcript, masked);

  const entries = transcript.getBranch();
  const turnAt = entries.findLastIndex((entry) => finishedTurnIn(entry) !== undefined);
  const later = entries.slice(turnAt + 1);
  const unanswered = userTextsIn(later);
  const last = unanswered.length === 0 ? finishedTurnIn(entries[turnAt]) : undefined;
  if (last) closeInterruptedCalls(transcript, last, later);

  const prompts = userTextsIn(entries.slice(entries.findLastIndex(startsTask) + 1));
  if (prompts.length === 0)
    return { transcript, resumePoint: { opening: job.task.text, last: undefined, unanswered: [] } };
  return { transcript, resumePoint: { opening: openingOf(job, prompts, last), last, unanswered } };
}

function dropPartialLine(path: string): void {
  const bytes = readFileSync(path);
  const whole = bytes.lastIndexOf("\n") + 1;
  if (whole < bytes.length) truncateSync(path, whole);
}

function finishedTurnIn(entry: SessionEntry | undefined): AssistantMessage | undefined {
  if (entry?.type !== "message" || entry.message.role !== "assistant") return undefined;
  return ["error", "aborted"].includes(entry.message.stopReason) ? undefined : entry.message;
}

function userTextsIn(entries: SessionEntry[]): string[] {
  return entries.flatMap((entry) =>
    entry.type === "message" && entry.message.role === "user" ? [textOf(entry.message)] : [],
  );
}

function startsTask(entry: SessionEntry): boolean {
  return entry.type === "custom" && entry.customType === RUN_START && !(entry.data as RunStart).isSameTask;
}

/** Gives each of the turn's calls that has no result its early one, or else says that it was interrupted. */
function closeInterruptedCalls(transcript: SessionManager, turn: AssistantMessage, later: SessionEntry[]): void {
  const answered = later.flatMap((entry) =>
    entry.type === "message" && entry.message.role === "toolResult" ? [entry.message.toolCallId] : [],
  );
  const early = later.flatMap((entry) =>
    entry.type === "custom" && entry.customType === EARLY_RESULT ? [entry.data as EarlyResult] : [],
  );
  for (const part of turn.content) {
    if (part.type !== "toolCall" || answered.includes(part.id)) continue;
    transcript.appendMessage({
      role: "toolResult",
      toolCallId: part.id,
      toolName: part.name,
      content: [{ type: "text", text: INTERRUPTED }],
      isError: true,
      ...early.find(({ toolCallId }) => toolCallId === part.id),
      timestamp: Date.now(),
    });
  }
}

/** What a task that has begun must be told before it goes on: that it works somewhere new, or has a new model. */
function openingOf(job: Job, prompts: string[], last: AssistantMessage | undefined): string | undefined {
  const { place } = job.task;
  if (place && !prompts.some((prompt) => prompt.includes(place))) return place;
  const { model } = job.session;
  // A virtual model's turns carry the name of whichever model it chose.
  if (!last || model.api === "pi-virtual") return undefined;
  return last.provider === model.provider && last.model === model.id ? undefined : HANDOVER;
}

/** A provider refuses reasoning that no longer matches its signature, so masked reasoning is stored without one. */
function masked(entry: SessionEntry): SessionEntry {
  if (entry.type !== "message" || entry.message.role !== "assistant") return maskAll(entry);
  const content = entry.message.content.map((part) =>
    part.type === "thinking" && mask(part.thinking) !== part.thinking
      ? { ...part, thinkingSignature: undefined }
      : part,
  );
  return maskAll({ ...entry, message: { ...entry.message, content } });
}

/** Saves each parallel call's result as it ends. Pi writes them only after the last, so a crash would lose them. */
export function keepEarlyResults(session: AgentSession): void {
  let callIds: string[] = [];
  const running = new Set<string>();
  session.subscribe((event) => {
    if (event.type === "message_end" && event.message.role === "assistant")
      callIds = event.message.content.flatMap((part) => (part.type === "toolCall" ? [part.id] : []));
    // The calls that a codemode script makes have these events too.
    if (event.type === "tool_execution_start" && callIds.includes(event.toolCallId)) running.add(event.toolCallId);
    if (event.type !== "tool_execution_end" || !running.delete(event.toolCallId) || running.size === 0) return;
    const { toolCallId, result, isError } = event;
    const early: EarlyResult = { toolCallId, content: result.content ?? [], isError };
    session.sessionManager.appendCustomEntry(EARLY_RESULT, early);
  });
}

/** Adds a note to an aborted tool's result, so that a resumed run knows that the call may have had effects. */
export function noteInterruptions({ agent }: AgentSession, signal: AbortSignal): void {
  const { afterToolCall } = agent;
  agent.afterToolCall = async (call, ...rest) => {
    const changed = await afterToolCall?.(call, ...rest);
    if (!signal.aborted || !(changed?.isError ?? call.isError)) return changed;
    return { ...changed, content: [...(changed?.content ?? call.result.content), { type: "text", text: INTERRUPTED }] };
  };
}
