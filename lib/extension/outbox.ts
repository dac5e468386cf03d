import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { FOLLOW_UP } from "./follow-ups.ts";

const ENTRY = "subagents-run";

/** `launched` makes two debts. `charged` pays one; `seen`, or a follow-up that names the run, pays the other. */
const Step = v.object({ id: v.string(), sessionId: v.string(), step: v.picklist(["launched", "charged", "seen"]) });
type Step = v.InferOutput<typeof Step>;

/**
 * What a conversation is owed for its background runs: their cost, and word of their ending. It is kept in the session's
 * own file, beside the entries that pay it, so each arrives once however Pi ends.
 */
export class Debts {
  readonly uncharged = new Set<string>();
  readonly untold = new Set<string>();
  readonly #pi: ExtensionAPI;
  #sessionId = "";

  constructor(pi: ExtensionAPI) {
    this.#pi = pi;
  }

  /** A fork has copies of the entries, and none of the debts. */
  read({ sessionManager }: ExtensionContext): void {
    this.#sessionId = sessionManager.getSessionId();
    for (const entry of sessionManager.getEntries()) {
      if (
        entry.type === "custom" &&
        entry.customType === ENTRY &&
        v.is(Step, entry.data) &&
        entry.data.sessionId === this.#sessionId
      )
        this.#take(entry.data);
      if (entry.type === "custom_message" && entry.customType === FOLLOW_UP && Array.isArray(entry.details))
        for (const { id } of entry.details) this.untold.delete(id);
    }
  }

  note(id: string, step: Step["step"]): void {
    const isNew =
      step === "launched"
        ? !this.untold.has(id) && !this.uncharged.has(id)
        : (step === "seen" ? this.untold : this.uncharged).has(id);
    if (!isNew) return;
    this.#take({ id, step });
    try {
      this.#pi.appendEntry(ENTRY, { id, step, sessionId: this.#sessionId } satisfies Step);
    } catch {
      // The session is gone, or its disk is full.
    }
  }

  #take({ id, step }: Omit<Step, "sessionId">): void {
    if (step === "launched") for (const debts of [this.uncharged, this.untold]) debts.add(id);
    else (step === "seen" ? this.untold : this.uncharged).delete(id);
  }
}
