import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../../lib/shared/errors.ts";
import { onCompaction, promptAsText } from "../pi-internals.ts";

/** An extension that compacts before every request would never let the model answer. */
const MAX_COMPACTIONS_IN_A_ROW = 3;

/** Runs the model until it stops of its own accord. */
export class Prompter {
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
      // We only wait for it. The extension that started it gets its error.
      this.#compaction = compacted.catch(ignore);
    });
  }

  /** Prompts the model and waits until it is idle. With no text, the model continues the conversation as it stands. */
  async prompt(text?: string): Promise<void> {
    await this.#compaction;
    // An extension may have started a turn of its own.
    await this.#session.waitForIdle();
    this.#compaction = undefined;
    if (this.#signal.aborted) return;
    this.last = undefined;
    await promptAsText(this.#session, text ?? this.#task, { isSent: text !== undefined });
    await this.#session.waitForIdle();
    // Pi aborts the current turn in order to compact, and does not resume it, so prompt again.
    const wasCutOff = this.#compaction !== undefined && !["stop", "length"].includes(this.#lastStopReason());
    if (wasCutOff && this.#compactionsInARow++ < MAX_COMPACTIONS_IN_A_ROW) await this.prompt();
  }

  #lastStopReason(): string {
    return this.last?.stopReason ?? "";
  }
}
