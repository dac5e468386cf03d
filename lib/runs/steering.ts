import type { Job } from "../../protocol/job.ts";

/** A run's steering messages. The model reads them in order, so each count stands for that many of the first. */
export class Steering {
  readonly #messages: string[];
  /** How many the model has answered, in any of the run's conversations. */
  #delivered = 0;
  /** How many the current conversation is known to contain. */
  #inConversation = 0;

  constructor(undelivered: string[] = []) {
    this.#messages = [...undelivered];
  }

  get undelivered(): string[] {
    return this.#messages.slice(this.#delivered);
  }

  /** What a new session must know. It has to be sent every message that is added after this is read. */
  get forJob(): Job["steering"] {
    return { held: this.#inConversation, later: this.#messages.slice(this.#inConversation) };
  }

  hasMoreThan(seen: number): boolean {
    return this.#messages.length > seen;
  }

  add(message: string): void {
    this.#messages.push(message);
  }

  markDelivered(seen: number): void {
    this.#inConversation = Math.max(this.#inConversation, seen);
    this.#delivered = Math.max(this.#delivered, seen);
  }

  /** A new conversation is sent all the messages again. */
  startConversation(): void {
    this.#inConversation = 0;
  }
}
