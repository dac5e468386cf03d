import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { type Ending, endings } from "../../protocol/endings.ts";
import type { HostLink } from "../host-link.ts";

const MOST_REMINDERS = 3;
const GO_ON =
  "The output limit cut your answer. Go on from exactly where it stops, even in mid-word, and repeat nothing: the two will be joined.";
const SAY_IT = "You ended your turn without an answer. Finish the task, and write your answer.";

export type Judgement = Ending | { reminder: string };

/** Only the last message counts, and `prompt()` resolves even when that is a provider's error. */
export function troubleWith(last: AssistantMessage | undefined): Ending | undefined {
  if (!last) return endings.neverAsked();
  if (last.stopReason === "error") return endings.providerFailed(last.errorMessage);
  if (last.stopReason === "aborted") return endings.abortedByExtension();
  if (last.stopReason === "deferred" || last.stopReason === "pending") return endings.deferred();
  if (last.content.some((part) => part.type === "toolCall")) return endings.endedByTool();
  return last.stopReason === "length" && !textOf(last).trim() ? endings.outOfOutput() : undefined;
}

/** Plain answers: a run completes only on one that is there, and whole. */
export class Answers {
  readonly #session: AgentSession;
  readonly #link: HostLink;
  #reminders = 0;

  constructor(session: AgentSession, link: HostLink) {
    this.#session = session;
    this.#link = link;
  }

  judge(last: AssistantMessage | undefined): Judgement {
    const trouble = troubleWith(last);
    const text = this.#cutPieces() + (last ? textOf(last) : "");
    const isCut = last?.stopReason === "length";
    if (!trouble && !isCut && text.trim()) return endings.answered(text);
    if (!trouble && this.#reminders++ < MOST_REMINDERS) return { reminder: isCut ? GO_ON : SAY_IT };
    if (text.trim()) this.#link.report({ type: "partial", text });
    return trouble ?? (isCut ? endings.keptBeingCut(this.#reminders) : endings.saidNothing(MOST_REMINDERS));
  }

  /** From the transcript, so that they are still there for a run that was interrupted between two of them. */
  #cutPieces(): string {
    let pieces = "";
    let latest = "";
    for (const entry of this.#session.sessionManager.getBranch()) {
      const message = entry.type === "message" ? entry.message : undefined;
      if (message?.role === "assistant") latest = textOf(message);
      else if (message?.role === "user" && textOf(message) === GO_ON) pieces += latest;
      else if (message?.role === "user") pieces = "";
    }
    return pieces;
  }
}

export function textOf({ content }: { content: string | ({ type: string } & object)[] }): string {
  return typeof content === "string" ? content : content.map((part) => ("text" in part ? part.text : "")).join("");
}
