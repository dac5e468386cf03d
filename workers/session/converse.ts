import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { Ending } from "../../protocol/endings.ts";
import { endings } from "../../protocol/endings.ts";
import { ignore } from "../../protocol/errors.ts";
import type { HostLink } from "../host-link.ts";
import type { ChildSession } from "./create.ts";
import type { Inbox } from "./inbox.ts";

interface Conversation extends ChildSession {
  inbox: Inbox;
  link: HostLink;
  message: string;
  signal: AbortSignal;
}

/** Prompts the session, again for each reminder or late steer, until the host accepts an outcome or aborts. */
export async function converse({ session, submissions, inbox, link, message, signal }: Conversation): Promise<void> {
  let last: AssistantMessage | undefined;
  session.subscribe((event) => {
    if (event.type === "message_end" && event.message.role === "assistant") last = event.message;
  });
  reportTools(session, link);
  inbox.attach(session);
  skipLastCompaction(session);
  endEarly(session, () => !!submissions && (submissions.isExhausted || (submissions.isAccepted && !inbox.hasUnseen)));

  for (let next = message; !signal.aborted; ) {
    last = undefined;
    await session.prompt(next, { expandPromptTemplates: false, source: "extension" });
    if (signal.aborted) return;
    const answer = outcomeOf(last);
    const outcome = submissions ? submissions.judge(answer) : answer;
    if ("reminder" in outcome) next = outcome.reminder;
    else if (await link.host.settle(outcome, inbox.seen)) return;
    else next = inbox.takeNext();
  }
}

/** Only the last message counts, and `prompt()` resolves even when that is a provider's error. */
function outcomeOf(last: AssistantMessage | undefined): Ending {
  if (!last) return endings.neverAsked();
  if (last.stopReason === "error") return endings.providerFailed(last.errorMessage);
  if (last.stopReason === "aborted") return endings.abortedByExtension();
  if (last.content.some((part) => part.type === "toolCall")) return endings.endedByTool();
  const value = last.content.map((part) => (part.type === "text" ? part.text : "")).join("");
  return last.stopReason === "length" && !value.trim() ? endings.outOfOutput() : endings.answered(value);
}

/** Pi compacts a full context after the final answer, ready for a next prompt that a subagent never gets. */
function skipLastCompaction(session: AgentSession): void {
  const { settingsManager } = session;
  const enabled = settingsManager.getCompactionEnabled();
  session.subscribe((event) => {
    if (event.type === "turn_start") settingsManager.applyOverrides({ compaction: { enabled } });
    if (event.type === "turn_end" && event.message.role === "assistant" && event.message.stopReason === "stop") {
      settingsManager.applyOverrides({ compaction: { enabled: false } });
    }
  });
}

/** Ends the session after a turn, with no further request: not even a compaction. */
function endEarly(session: AgentSession, isOver: () => boolean): void {
  const { agent } = session;
  const finishTurn = agent.finishTurn;
  agent.finishTurn = async (turn, signal) => {
    const decision = await finishTurn?.(turn, signal);
    if (!isOver()) return decision ?? undefined;
    session.abort().catch(ignore);
    return { action: "end" };
  };
}

function reportTools(session: AgentSession, link: HostLink): void {
  session.subscribe((event) => {
    if (event.type === "turn_start") link.report({ type: "tools", names: session.getActiveToolNames() });
    if (event.type === "message_end" && event.message.role === "toolResult" && event.message.usage)
      link.report({ type: "usage", usage: JSON.parse(JSON.stringify(event.message.usage)) });
    if (event.type !== "tool_execution_start" && event.type !== "tool_execution_end") return;
    const state = event.type === "tool_execution_start" ? "running" : event.isError ? "failed" : "completed";
    link.report({ type: "toolCall", call: { id: event.toolCallId, name: event.toolName, state } });
  });
}
