import { SubagentError } from "../../protocol/errors.ts";

const MOST_PENDING = 16;

/** A run's steering, in order. Each attempt starts a new conversation, so each gets all of it. */
export class Steering {
  readonly accepted: string[] = [];
  /** Set by the attempt that has a worker. */
  forward: ((message: string) => void) | undefined;
  #delivered = 0;

  get undelivered(): string[] {
    return this.accepted.slice(this.#delivered);
  }

  accept(message: string): void {
    if (this.undelivered.length >= MOST_PENDING) {
      throw new SubagentError(
        "AGENT_FAILED",
        `The run already has ${MOST_PENDING} unread messages. Wait for its next turn, or stop it.`,
      );
    }
    this.accepted.push(message);
    this.forward?.(message);
  }

  /** The first `count` messages are in a request that the model is answering. */
  markDelivered(count: number): void {
    this.#delivered = Math.max(this.#delivered, count);
  }
}
