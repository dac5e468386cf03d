import { EventEmitter, once } from "node:events";
import { ignore } from "../../protocol/errors.ts";
import type { Answer, Question } from "../../protocol/messages.ts";
import { onAbort } from "../../protocol/waiting.ts";
import type { Peer } from "../control/peer.ts";
import type { RunStatus } from "../shapes/record.ts";

/** Whoever follows one detached run from another process. A question waits until somebody does. */
export class Attendants {
  readonly #peers = new Set<Peer>();
  readonly #arrivals = new EventEmitter().setMaxListeners(0);
  #questions = 0;

  add(peer: Peer): void {
    this.#peers.add(peer);
    onAbort(peer.gone, () => this.#peers.delete(peer));
    this.#arrivals.emit("arrival");
  }

  show(status: () => RunStatus): void {
    for (const peer of this.#peers) peer.ask("progress", { status: status() }).catch(ignore);
  }

  /** If its Pi goes before the user has answered, the next one asks again. */
  async ask(question: Question, signal: AbortSignal): Promise<Answer> {
    const callId = ++this.#questions;
    while (!signal.aborted) {
      const peer = [...this.#peers].at(-1);
      if (!peer) await once(this.#arrivals, "arrival", { signal }).catch(ignore);
      else {
        const forget = onAbort(signal, () => peer.ask("withdraw", { callId }).catch(ignore));
        const reply = await peer
          .ask("ask", { question: { ...question, callId } })
          .then((answer) => ({ answer }), ignore);
        forget();
        if (reply) return reply.answer;
        this.#peers.delete(peer);
      }
    }
    return undefined;
  }
}
