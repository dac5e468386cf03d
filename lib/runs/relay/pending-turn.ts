import type { ModelAnswer, ModelRequest } from "../../../protocol/messages.ts";
import { onAbort } from "../../shared/async.ts";

type Send = (signal: AbortSignal) => Promise<ModelAnswer>;

interface Turn {
  steersSeen: number;
  answer: Promise<ModelAnswer>;
  controller: AbortController;
}

/**
 * The turn that a session has asked for and not yet taken. If the attempt moves meanwhile, the new session asks for the
 * same turn, and gets this answer instead of paying for another.
 */
export class PendingTurn {
  #turn: Turn | undefined;

  get exists(): boolean {
    return this.#turn !== undefined;
  }

  async request(
    { steersSeen }: NonNullable<ModelRequest["turn"]>,
    signal: AbortSignal,
    send: Send,
  ): Promise<ModelAnswer> {
    // An answer that was asked for before a steering message must not pass for the reply to it.
    const turn = this.#turn?.steersSeen === steersSeen ? reuse(this.#turn, send) : this.#replace(steersSeen, send);
    this.#turn = turn;
    return turn.answer.finally(onAbort(signal, () => turn.controller.abort()));
  }

  take(): void {
    this.#turn = undefined;
  }

  #replace(steersSeen: number, send: Send): Turn {
    this.#turn?.controller.abort();
    const controller = new AbortController();
    return { steersSeen, controller, answer: send(controller.signal) };
  }
}

/** A failure is not reused: a request that was waiting for the stalled worker's hooks has failed without being sent. */
function reuse(turn: Turn, send: Send): Turn {
  const sendAgain = (): Promise<ModelAnswer> => send(turn.controller.signal);
  const answer = turn.answer.then((held) => (held.message.stopReason === "error" ? sendAgain() : held), sendAgain);
  return { ...turn, answer };
}
