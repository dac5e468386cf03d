import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../lib/shared/errors.ts";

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
    const compact = session.compact.bind(session);
    session.compact = (...args) => {
      const compacted = compact(...args);
      this.#compaction = compacted.catch(ignore);
      return compacted;
    };
  }

  /** With no text, the model goes on from where the conversation is. */
  async prompt(text?: string): Promise<void> {
    await this.#compaction;
    // An extension may have started a turn of its own.
    await this.#session.waitForIdle();
    this.#compaction = undefined;
    if (this.#signal.aborted) return;
    await this.#send(text);
    // To compact, Pi aborts the run, and leaves it to its user to go on.
    const wasCutOff = this.#compaction !== undefined && !["stop", "length"].includes(this.last?.stopReason ?? "");
    if (wasCutOff && this.#compactionsInARow++ < MOST_COMPACTIONS_IN_A_ROW) await this.prompt();
  }

  async #send(text: string | undefined): Promise<void> {
    const session = this.#session;
    const { agent, extensionRunner } = session;
    const [{ prompt }, { emitInput }] = [agent, extensionRunner];
    // A task is not the user's typing, so no input handler may expand it, run it or swallow it.
    extensionRunner.emitInput = async () => ({ action: "continue" });
    // Pi starts a run only for a message. So with none, the task is offered, and taken out again.
    agent.prompt = ((messages: AgentSession["messages"]) => {
      agent.prompt = prompt;
      return agent.prompt(messages.filter(({ role }) => text !== undefined || role !== "user"));
    }) as typeof prompt;
    this.last = undefined;
    const ran = session.prompt(text ?? this.#task, {
      expandPromptTemplates: false,
      source: "extension",
      streamingBehavior: "followUp",
    });
    // Pi has asked for the handlers by now, and an extension's own messages should still meet them.
    extensionRunner.emitInput = emitInput;
    await ran;
    await session.waitForIdle();
  }
}
