import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { endings } from "../../../lib/shared/endings.ts";
import type { Ending } from "../../../protocol/outcome.ts";
import type { HostLink } from "../../host-link.ts";
import { needsInput } from "./needs-input.ts";

const MAX_REMINDERS = 3;
const CONTINUE_PROMPT =
  "The output limit cut your answer. Go on from exactly where it stops, even in mid-word, and repeat nothing: the two will be joined.";
const ANSWER_PROMPT = "You ended your turn without an answer. Finish the task, and write your answer.";

export type Evaluation = Ending | { reminder: string };

/** Returns the failure that the last message shows, if any. `prompt()` resolves even after a provider's error. */
export function turnFailure(last: AssistantMessage | undefined, { messages }: AgentSession): Ending | undefined {
  if (!last) return endings.modelNeverCalled();
  if (last.stopReason === "error") return endings.providerFailed(last.errorMessage);
  if (last.stopReason === "aborted") return endings.abortedByExtension();
  if (last.stopReason === "deferred" || last.stopReason === "pending") return endings.deferred();
  if (!callsTools(last))
    return last.stopReason === "length" && !textOf(last).trim() ? endings.outOfOutput() : undefined;
  // If a successful tool ended the turn, we can still ask for an answer. A blocked call that ends it stops the run.
  const result = messages.findLast((message) => message.role === "toolResult");
  return result?.isError ? endings.endedByTool(textOf(result)) : undefined;
}

/** Evaluates the answers of a run with no output schema. The run completes only on a complete, non-empty answer. */
export class TextAnswers {
  readonly #link: HostLink;
  #reminders = 0;

  constructor(link: HostLink) {
    this.#link = link;
  }

  evaluate(last: AssistantMessage | undefined, session: AgentSession): Evaluation {
    const failure = turnFailure(last, session);
    const pieces = truncatedParts(session);
    const latest = last ? textOf(last) : "";
    const text = pieces + latest;
    if (failure) return this.#giveUp(failure, text);
    const question = needsInput(text);
    if (question) return question;

    const hasText = latest.trim() !== "";
    const isCut = last?.stopReason === "length" || (pieces !== "" && !hasText);
    if (last && hasText && isFinal(last)) {
      this.#reminders = 0;
      return endings.answered(text);
    }
    if (this.#reminders++ < MAX_REMINDERS)
      return { reminder: isCut && isInContext(last, session) ? CONTINUE_PROMPT : ANSWER_PROMPT };
    return this.#giveUp(isCut ? endings.answerTruncated(this.#reminders) : endings.noAnswer(MAX_REMINDERS), text);
  }

  #giveUp(failure: Ending, textSoFar: string): Ending {
    if (textSoFar.trim()) this.#link.report({ type: "partial", text: textSoFar });
    return failure;
  }
}

/** Joins the earlier parts of an answer that hit the output limit. They come from the transcript to survive a crash. */
function truncatedParts({ sessionManager }: AgentSession): string {
  let pieces = "";
  let latest = "";
  for (const entry of sessionManager.getBranch()) {
    const message = entry.type === "message" ? entry.message : undefined;
    if (message?.role === "assistant") latest = textOf(message);
    else if (message?.role === "user" && textOf(message) === CONTINUE_PROMPT) pieces += latest;
    else if (message?.role === "user") pieces = "";
  }
  return pieces;
}

/** Whether the message is still in the model's context. The model cannot continue an answer that Pi has dropped. */
function isInContext(last: AssistantMessage | undefined, { messages }: AgentSession): boolean {
  return messages.some(({ role, timestamp }) => role === "assistant" && timestamp === last?.timestamp);
}

/** Some providers pause a turn, or announce a call that never comes. The text until then is only a preamble. */
function isFinal(message: AssistantMessage): boolean {
  const { stopReason, rawStopReason, endTurn } = message;
  return stopReason === "stop" && rawStopReason !== "pause_turn" && endTurn !== false && !callsTools(message);
}

export function callsTools({ content }: AssistantMessage): boolean {
  return content.some(({ type }) => type === "toolCall");
}

export function textOf({ content }: { content: string | ({ type: string } & object)[] }): string {
  return typeof content === "string" ? content : content.map((part) => ("text" in part ? part.text : "")).join("");
}
