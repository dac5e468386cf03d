import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { Ending } from "../../protocol/endings.ts";
import { endings } from "../../protocol/endings.ts";
import { ignore } from "../../protocol/errors.ts";
import type { HostLink } from "../host-link.ts";
import type { ChildSession } from "./create.ts";
import type { Inbox } from "./inbox.ts";
import { reportTools } from "./reports.ts";
import { noteInterruptions, promptWithNothing } from "./resume.ts";

interface Conversation extends ChildSession {
  inbox: Inbox;
  link: HostLink;
  task: string;
  signal: AbortSignal;
}

/** Prompts the session, again for each reminder or late steer, until the host accepts an outcome or aborts. */
export async function converse({
  session,
  standing,
  submissions,
  inbox,
  link,
  task,
  signal,
}: Conversation): Promise<void> {
  let { last } = standing;
  session.subscribe((event) => {
    if (event.type === "message_end" && event.message.role === "assistant") last = event.message;
  });
  reportTools(session, link);
  noteInterruptions(session, signal);
  inbox.attach(session, standing.unanswered);
  skipLastCompaction(session);
  endEarly(session, () => !!submissions && (submissions.isExhausted || (submissions.isAccepted && !inbox.hasUnseen)));
  const prompt = (text: string): Promise<void> => {
    last = undefined;
    return session.prompt(text, { expandPromptTemplates: false, source: "extension" });
  };

  // An answer that reached the transcript, and never the host, is not paid for again.
  const isAnswered = last && (submissions?.recover(last) || !last.content.some(({ type }) => type === "toolCall"));
  if (signal.aborted) return;
  if (!isAnswered) await (standing.opening ? prompt(standing.opening) : promptWithNothing(session, () => prompt(task)));
  while (!signal.aborted) {
    const answer = outcomeOf(last);
    const outcome = submissions ? submissions.judge(answer) : answer;
    if ("reminder" in outcome) await prompt(outcome.reminder);
    else if (await link.host.settle(outcome, inbox.seen)) return;
    else await prompt(inbox.takeNext());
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
