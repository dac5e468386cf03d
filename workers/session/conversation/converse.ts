import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../../lib/shared/errors.ts";
import type { HostLink } from "../../host-link.ts";
import type { ChildSession } from "../create.ts";
import { callsTools, TextAnswers, textOf } from "./answers.ts";
import { Prompter } from "./prompter.ts";
import { reportTools } from "./reports.ts";
import { keepEarlyResults, noteInterruptions } from "./resume.ts";
import type { SteeringQueue } from "./steering.ts";

interface ConverseOptions extends ChildSession {
  steering: SteeringQueue;
  link: HostLink;
  task: string;
  signal: AbortSignal;
}

/** Prompts the session, again for each reminder, verify failure or late steer, until the host accepts or aborts. */
export async function converse({
  session,
  resumePoint,
  submissions,
  steering,
  link,
  task,
  signal,
}: ConverseOptions): Promise<void> {
  const prompter = new Prompter(session, task, resumePoint.last, signal);
  const evaluator = submissions ?? new TextAnswers(link);
  reportTools(session, link);
  noteInterruptions(session, signal);
  keepEarlyResults(session);
  steering.attach(session, resumePoint.unanswered);
  skipNeedlessCompaction(session);
  if (submissions) endEarly(session, () => submissions.isExhausted || (submissions.isAccepted && !steering.hasUnseen));

  // If an earlier attempt's answer reached the transcript but not the host, reuse it instead of asking again.
  const { last, opening } = resumePoint;
  if (last) submissions?.recover(last);
  const isAnswered = last && (submissions?.isAccepted || !callsTools(last));
  if (!isAnswered) await prompter.prompt(opening);
  while (!signal.aborted) {
    const outcome = evaluator.evaluate(prompter.last, session);
    if ("reminder" in outcome) {
      await prompter.prompt(outcome.reminder);
      continue;
    }
    const verdict = await link.host.settle(outcome, steering.seen);
    switch (verdict.type) {
      case "over":
        return;
      case "repair":
        submissions?.startOver();
        await prompter.prompt(verdict.prompt);
        break;
      case "unreadSteering":
        await prompter.prompt(steering.takeNext());
    }
  }
}

/**
 * Disables compaction where it would be wasted: after the final answer, since a subagent may get no next prompt,
 * and after a truncated answer while the context has room, since Pi would discard that answer and start again.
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
    const willBeContinued = stopReason === "length" && textOf(event.message).trim() !== "" && hasRoom(event.message);
    if (stopReason === "stop" || willBeContinued) settingsManager.applyOverrides({ compaction: { enabled: false } });
  });
}

/** Ends the session after a turn, with no further request: not even a compaction. */
function endEarly(session: AgentSession, isOver: () => boolean): void {
  const { agent } = session;
  const finishTurn = agent.finishTurn;
  agent.finishTurn = async (turn, signal) => {
    const decision = await finishTurn?.(turn, signal);
    if (!isOver()) return decision ?? undefined;
    // Not awaited, since it waits for this very turn. The turn ends below even if it fails.
    session.abort().catch(ignore);
    return { action: "end" };
  };
}
