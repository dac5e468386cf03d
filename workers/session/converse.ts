import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../lib/shared/errors.ts";
import type { HostLink } from "../host-link.ts";
import { Answers, callsTools, textOf } from "./answers.ts";
import type { ChildSession } from "./create.ts";
import { Prompter } from "./prompter.ts";
import { reportTools } from "./reports.ts";
import { keepEarlyResults, noteInterruptions } from "./resume.ts";
import type { SteeringQueue } from "./steering.ts";

interface Conversation extends ChildSession {
  steering: SteeringQueue;
  link: HostLink;
  task: string;
  signal: AbortSignal;
}

/** Prompts the session, again for each reminder, objection or late steer, until the host accepts an outcome or aborts. */
export async function converse({
  session,
  resumePoint,
  submissions,
  steering,
  link,
  task,
  signal,
}: Conversation): Promise<void> {
  const prompter = new Prompter(session, task, resumePoint.last, signal);
  const judge = submissions ?? new Answers(link);
  reportTools(session, link);
  noteInterruptions(session, signal);
  keepEarlyResults(session);
  steering.attach(session, resumePoint.unanswered);
  skipNeedlessCompaction(session);
  endEarly(
    session,
    () => !!submissions && (submissions.isExhausted || (submissions.isAccepted && !steering.hasUnseen)),
  );

  // An answer that reached the transcript, and never the host, is not paid for again.
  const { last, opening } = resumePoint;
  const isAnswered = last && (submissions?.recover(last) || !callsTools(last));
  if (!isAnswered) await prompter.prompt(opening);
  while (!signal.aborted) {
    const outcome = judge.judge(prompter.last, session);
    if ("reminder" in outcome) {
      await prompter.prompt(outcome.reminder);
      continue;
    }
    const reply = await link.host.settle(outcome, steering.seen);
    if (reply === true) return;
    if (reply) submissions?.startOver();
    await prompter.prompt(reply || steering.takeNext());
  }
}

/**
 * Pi compacts a full context after the final answer, ready for a next prompt that a subagent may never get. It also
 * throws a cut answer away to compact and start again, which helps only if the context was what cut it.
 */
function skipNeedlessCompaction(session: AgentSession): void {
  const { settingsManager } = session;
  const enabled = settingsManager.getCompactionEnabled();
  const hasRoom = ({ usage }: AssistantMessage): boolean =>
    usage.totalTokens + settingsManager.getCompactionSettings(session.model).reserveTokens <
    (session.model?.contextWindow ?? 0);
  session.subscribe((event) => {
    if (event.type === "turn_start") settingsManager.applyOverrides({ compaction: { enabled } });
    if (event.type !== "turn_end" || event.message.role !== "assistant") return;
    const { stopReason } = event.message;
    if (stopReason === "stop" || (stopReason === "length" && textOf(event.message).trim() && hasRoom(event.message)))
      settingsManager.applyOverrides({ compaction: { enabled: false } });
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
