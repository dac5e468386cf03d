import { EventEmitter, once } from "node:events";
import type { Answer, PermissionDecision, Question } from "../../protocol/messages.ts";
import type { Services } from "../domain/parent.ts";
import type { Ask, CallToCheck, PermissionChecker } from "../domain/permissions.ts";
import type { RunStatus } from "../domain/record.ts";
import type { Peer } from "../rpc/peer.ts";
import { checkRemotely } from "../rpc/remote-permissions.ts";
import { onAbort } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";

/** The Pi that launched a run attaches a moment later, unless it ends first. */
const FIRST_ARRIVAL_MS = 10_000;

/** Whoever follows one detached run from another process. A question waits until somebody does. */
export class Subscribers {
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
  serve({ permissions, ...services }: Services): Services {
    return {
      ...services,
      ask: (question, signal) => this.#ask(question, signal),
      permissions: permissions && {
        permissionState: () => permissions.permissionState(),
        checkToolCall: (...args) => this.#checkToolCall(permissions, ...args),
      },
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

  async #checkToolCall(
    offline: PermissionChecker,
    call: CallToCheck,
    ask: Ask,
    signal: AbortSignal,
  ): Promise<PermissionDecision> {
    if (offline.permissionState().isLive) await this.#firstArrival;
    const peer = [...this.#peers].at(-1) ?? this.#latest;
    // The runs below this one have numbers of their own.
    const callId = ++this.#questions;
    const ruled = new AbortController();
    this.#consultations.set(callId, (question) => ask(question, ruled.signal));
    const decision = await checkRemotely(peer, { ...call, callId }, offline.permissionState()).finally(() => {
      this.#consultations.delete(callId);
      ruled.abort();
    });
    return decision ?? offline.checkToolCall(call, ask, signal);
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
