import type { AttemptHost } from "../../../protocol/endpoints.ts";
import type { ModelRequest } from "../../../protocol/messages.ts";
import { onAbort } from "../../shared/async.ts";

type Answer = ReturnType<AttemptHost["stream"]>;

/**
 * The turn that a session has asked for and not yet taken. If the attempt moves meanwhile, the new session asks for the
 * same turn, and gets this answer instead of paying for another.
 */
export class PendingTurn {
  #turn: { steersSeen: number; answer: Answer; controller: AbortController } | undefined;

  get exists(): boolean {
    return this.#turn !== undefined;
  }

  async request(
    { steersSeen }: NonNullable<ModelRequest["turn"]>,
    signal: AbortSignal,
    send: (signal: AbortSignal) => Answer,
  ): Answer {
    const earlier = this.#turn;
    // An answer that was asked for before a steering message must not pass for the reply to it.
    if (earlier?.steersSeen !== steersSeen) earlier?.controller.abort();
    const controller = earlier?.steersSeen === steersSeen ? earlier.controller : new AbortController();
    const sendAgain = (): Answer => send(controller.signal);
    // A request that was still waiting for the stalled worker's hooks has failed without being sent.
    const answer =
      controller === earlier?.controller
        ? earlier.answer.then((held) => (held.message.stopReason === "error" ? sendAgain() : held), sendAgain)
        : sendAgain();
    this.#turn = { steersSeen, answer, controller };
    return answer.finally(onAbort(signal, () => controller.abort()));
  }

  take(): void {
    this.#turn = undefined;
  }
}
