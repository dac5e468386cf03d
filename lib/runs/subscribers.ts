import { EventEmitter, once } from "node:events";
import type { Answer, PermissionDecision, Question } from "../../protocol/messages.ts";
import type { Services } from "../domain/parent.ts";
import type { Ask, CallToCheck, PermissionChecker } from "../domain/permissions.ts";
import type { RunStatus } from "../domain/record.ts";
import type { Peer } from "../rpc/peer.ts";
import { checkRemotely } from "../rpc/remote-permissions.ts";
import { onAbort } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";

/** How long a permission check waits for the Pi that launched the run, which subscribes a moment after the launch. */
const FIRST_SUBSCRIBER_MS = 10_000;

/** The Pis that have subscribed to one detached run. The newest answers its questions and checks its tool calls. */
export class Subscribers {
  readonly #peers = new Set<Peer>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  /** By call ID, the function that asks the user a question on behalf of a subscriber's permission check. */
  readonly #checks = new Map<number, (question: Question) => Promise<Answer>>();
  readonly #first = once(this.#events, "added", { signal: AbortSignal.timeout(FIRST_SUBSCRIBER_MS) }).catch(ignore);
  /** The run and its child runs number their calls independently, so calls are renumbered here. */
  #lastCallId = 0;
  /** The newest subscriber, even if it has disconnected. */
  #latest: Peer | undefined;

  /** Routes questions and permission checks to the subscribers. The given checker is used only after they have left. */
  wrapServices({ permissions, ...services }: Services): Services {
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
    this.#events.emit("added");
  }

  publish(status: () => RunStatus): void {
    for (const { remote } of this.#peers) remote.progress(status()).catch(ignore);
  }

  async relayQuestion(question: Question): Promise<Answer> {
    return this.#checks.get(question.callId)?.(question);
  }

  async #checkToolCall(
    offline: PermissionChecker,
    call: CallToCheck,
    ask: Ask,
    signal: AbortSignal,
  ): Promise<PermissionDecision> {
    const state = offline.permissionState();
    if (state.isLive) await this.#first;
    const [callId, checked] = [++this.#lastCallId, new AbortController()];
    this.#checks.set(callId, (question) => ask(question, checked.signal));
    const peer = [...this.#peers].at(-1) ?? this.#latest;
    const decision = await checkRemotely(peer, { ...call, callId }, state).finally(() => {
      this.#checks.delete(callId);
      checked.abort();
    });
    return decision ?? offline.checkToolCall(call, ask, signal);
  }

  /** Waits for a subscriber. If that one leaves before the user has answered, the next one asks again. */
  async #ask(question: Question, signal: AbortSignal): Promise<Answer> {
    const callId = ++this.#lastCallId;
    while (!signal.aborted) {
      const peer = [...this.#peers].at(-1);
      if (!peer) await once(this.#events, "added", { signal }).catch(ignore);
      else {
        const unsubscribe = onAbort(signal, () => peer.remote.withdraw({ callId }).catch(ignore));
        const reply = await peer.remote.ask({ ...question, callId }).then((answer) => ({ answer }), ignore);
        unsubscribe();
        if (reply) return reply.answer;
        this.#peers.delete(peer);
      }
    }
    return undefined;
  }
}
