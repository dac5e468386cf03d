import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../lib/shared/errors.ts";
import { onCompaction, promptAsText } from "./pi-internals.ts";

/** An extension that compacts before every request would never let the model answer. */
const MOST_COMPACTIONS_IN_A_ROW = 3;

/** Runs the model until it stops of its own accord. */
export class Prompter {
  /** The model's last message. */
  last: AssistantMessage | undefined;
  readonly #session: AgentSession;
  readonly #task: string;
  readonly #signal: AbortSignal;
  #compaction: Promise<unknown> | undefined;
  #compactionsInARow = 0;

  constructor(session: AgentSession, task: string, last: AssistantMessage | undefined, signal: AbortSignal) {
    this.#session = session;
    this.#task = task;
    this.last = last;
    this.#signal = signal;
    session.subscribe((event) => {
      if (event.type !== "message_end" || event.message.role !== "assistant") return;
      this.last = event.message;
      if (event.message.stopReason === "toolUse") this.#compactionsInARow = 0;
    });
    onCompaction(session, (compacted) => {
      this.#compaction = compacted.catch(ignore);
    });
  }

  /** With no text, the model goes on from where the conversation is. */
  async prompt(text?: string): Promise<void> {
    await this.#compaction;
    // An extension may have started a turn of its own.
    await this.#session.waitForIdle();
    this.#compaction = undefined;
    if (this.#signal.aborted) return;
    this.last = undefined;
    await promptAsText(this.#session, text ?? this.#task, text !== undefined);
    await this.#session.waitForIdle();
    // To compact, Pi aborts the run, and leaves it to its user to go on.
    const wasCutOff = this.#compaction !== undefined && !["stop", "length"].includes(this.#lastStopReason());
    if (wasCutOff && this.#compactionsInARow++ < MOST_COMPACTIONS_IN_A_ROW) await this.prompt();
  }

  #lastStopReason(): string {
    return this.last?.stopReason ?? "";
  }
}
