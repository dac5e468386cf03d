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
export function openTranscript(
  sdk: Sdk,
  { transcriptPath, cwd, task, session: { model } }: Job,
): { transcript: SessionManager; resumePoint: ResumePoint } {
  const bytes = readFileSync(transcriptPath);
  const whole = bytes.lastIndexOf("\n") + 1;
  if (whole < bytes.length) truncateSync(transcriptPath, whole);
  const transcript = sdk.SessionManager.open(transcriptPath, dirname(transcriptPath), cwd);
  beforePersisting(transcript, masked);

  const entries = transcript.getBranch();
  const messages = entries.flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
  const at = messages.findLastIndex(
    (message) => message.role === "assistant" && !["error", "aborted"].includes(message.stopReason),
  );
  const last = messages[at] as AssistantMessage | undefined;
  const later = messages.slice(at + 1);
  const unanswered = later.flatMap((message) => (message.role === "user" ? [textOf(message)] : []));
  const early = entries
    .slice(entries.findLastIndex((entry) => entry.type === "message" && entry.message === last) + 1)
    .flatMap((entry) =>
      entry.type === "custom" && entry.customType === EARLY_RESULT ? [entry.data as EarlyResult] : [],
    );
  for (const part of unanswered.length === 0 && last ? last.content : []) {
    if (part.type !== "toolCall" || later.some((other) => other.role === "toolResult" && other.toolCallId === part.id))
      continue;
    const content = [{ type: "text" as const, text: INTERRUPTED }];
    transcript.appendMessage({
      role: "toolResult",
      toolCallId: part.id,
      toolName: part.name,
      content,
      isError: true,
      ...early.find(({ toolCallId }) => toolCallId === part.id),
      timestamp: Date.now(),
    });
  }

  const taskStart = entries.findLastIndex(
    (entry) => entry.type === "custom" && entry.customType === RUN_START && !(entry.data as RunStart).isSameTask,
  );
  const prompts = entries
    .slice(taskStart + 1)
    .flatMap((entry) => (entry.type === "message" && entry.message.role === "user" ? [entry.message] : []));
  if (prompts.length === 0) return { transcript, resumePoint: { opening: task.text, last: undefined, unanswered: [] } };
  const place = prompts.some((message) => textOf(message).includes(task.place ?? "")) ? undefined : task.place;
  const isHandover =
    last &&
    unanswered.length === 0 &&
    model.api !== "pi-virtual" &&
    (last.provider !== model.provider || last.model !== model.id);
  const opening = place ?? (isHandover ? HANDOVER : undefined);
  return { transcript, resumePoint: { opening, last: unanswered.length === 0 ? last : undefined, unanswered } };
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
