import { EventEmitter, once } from "node:events";
import { ignore } from "../../protocol/errors.ts";
import type { Answer, Question, Ruling } from "../../protocol/messages.ts";
import { onAbort } from "../../protocol/waiting.ts";
import type { Peer } from "../control/peer.ts";
import type { Ask, Gate, GatedCall } from "../shapes/gate.ts";
import type { Services } from "../shapes/parent.ts";
import type { RunStatus } from "../shapes/record.ts";
import { judgeRemotely } from "./remote-gate.ts";

/** The Pi that launched a run attaches a moment later, unless it ends first. */
const FIRST_ARRIVAL_MS = 10_000;

/** Whoever follows one detached run from another process. A question waits until somebody does. */
export class Attendants {
  readonly #peers = new Set<Peer>();
  readonly #arrivals = new EventEmitter().setMaxListeners(0);
  /** For each call that is being judged elsewhere, where its questions go. */
  readonly #consultations = new Map<number, (question: Question) => Promise<Answer>>();
  readonly #firstArrival = once(this.#arrivals, "arrival", { signal: AbortSignal.timeout(FIRST_ARRIVAL_MS) }).catch(
    ignore,
  );
  #questions = 0;
  /** The last to attend, even if it has gone. */
  #latest: Peer | undefined;

  /** The given gate stands in while nobody attends. */
  serve({ gate, ...services }: Services): Services {
    return {
      ...services,
      ask: (question, signal) => this.#ask(question, signal),
      gate: gate && { seed: () => gate.seed(), judge: (...args) => this.#judge(gate, ...args) },
    };
  }

  add(peer: Peer): void {
    this.#peers.add(peer);
    this.#latest = peer;
    onAbort(peer.gone, () => this.#peers.delete(peer));
    this.#arrivals.emit("arrival");
  }

  show(status: () => RunStatus): void {
    for (const peer of this.#peers) peer.ask("progress", { status: status() }).catch(ignore);
  }

  async consult(question: Question): Promise<Answer> {
    return this.#consultations.get(question.callId)?.(question);
  }

  async #judge(standIn: Gate, call: GatedCall, ask: Ask, signal: AbortSignal): Promise<Ruling> {
    if (standIn.seed().isLive) await this.#firstArrival;
    const peer = [...this.#peers].at(-1) ?? this.#latest;
    // The runs below this one have numbers of their own.
    const callId = ++this.#questions;
    const ruled = new AbortController();
    this.#consultations.set(callId, (question) => ask(question, ruled.signal));
    const ruling = await judgeRemotely(peer, { ...call, callId }, standIn.seed()).finally(() => {
      this.#consultations.delete(callId);
      ruled.abort();
    });
    return ruling ?? standIn.judge(call, ask, signal);
  }

  /** If its Pi goes before the user has answered, the next one asks again. */
  async #ask(question: Question, signal: AbortSignal): Promise<Answer> {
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
