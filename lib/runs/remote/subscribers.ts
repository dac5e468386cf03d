import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Answer, PermissionDecision, Question } from "../../../protocol/messages.ts";
import type { Services } from "../../domain/parent.ts";
import {
  type Ask,
  type CallToCheck,
  isTurnedOff,
  type PermissionChecker,
  type PermissionState,
  type Restrictions,
} from "../../domain/permissions.ts";
import type { RunStatus } from "../../domain/record.ts";
import { onAbort, unlessAborted } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import type { Peer } from "../../system/rpc/peer.ts";
import { checkOffline, checkRemotely } from "../../system/rpc/remote-permissions.ts";
import type { Run } from "../run.ts";

/** How long a permission check waits for the Pi that launched the run, which subscribes a moment after the launch. */
const FIRST_SUBSCRIBER_MS = 10_000;
/** How long a call that the Pi is expected to allow waits for it. The Pi may be suspended. */
const EXPECTED_ANSWER_MS = 1000;

/** The Pis that have subscribed to one detached run. The newest answers its questions and checks its tool calls. */
export class Subscribers {
  /** As the newest subscriber last reported them. */
  restrictions: Restrictions | undefined;
  readonly #peers = new Set<Peer>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  /** By call ID, the function that asks the user a question on behalf of a subscriber's permission check. */
  readonly #checks = new Map<number, (question: Question) => Promise<Answer>>();
  /** Resolves at the first subscriber, or when the wait for one times out. */
  readonly #first = once(this.#events, "added", { signal: AbortSignal.timeout(FIRST_SUBSCRIBER_MS) }).catch(ignore);
  /** The run and its child runs number their calls independently, so calls are renumbered here. */
  #lastCallId = 0;
  /** The subscribers that have not taken the last status yet, and whether there is a newer one for each. */
  readonly #behind = new Map<Peer, boolean>();
  /** The newest subscriber, even if it has disconnected. */
  #latest: Peer | undefined;

  readonly #findRun: (id: string) => Run | undefined;

  /** `findRun` finds the detached run or one of its child runs. */
  constructor(findRun: (id: string) => Run | undefined) {
    this.#findRun = findRun;
  }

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

  /** Each subscriber has one status on its way at most, so that nothing piles up for a suspended one. */
  publish(status: () => RunStatus, peers: Iterable<Peer> = this.#peers): void {
    for (const peer of peers) {
      const isBehind = this.#behind.has(peer);
      this.#behind.set(peer, isBehind);
      if (isBehind) continue;
      const next = (): void => {
        const hasNewer = this.#behind.get(peer);
        this.#behind.delete(peer);
        if (hasNewer) this.publish(status, [peer]);
      };
      // A subscriber that has gone needs no status.
      peer.remote.progress(status()).catch(ignore).then(next);
    }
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
    const decision = await this.#checkWithSubscriber(state, call, ask, signal);
    signal.throwIfAborted();
    if (decision) return decision;
    const check = await checkOffline(offline, this.restrictions, call, ask, signal);
    if (check.kind === "decided") return check.decision;
    if (state.sessionFile === undefined)
      return { block: { reason: `${check.reason} It was not saved, so it cannot be opened again.`, terminate: true } };
    await this.#waitForConversation(call.runId, check.reason, signal);
    return this.#checkToolCall(offline, call, ask, signal);
  }

  /** Resolves to undefined if no subscriber can decide. */
  async #checkWithSubscriber(
    state: PermissionState,
    call: CallToCheck,
    ask: Ask,
    signal: AbortSignal,
  ): Promise<PermissionDecision | undefined> {
    const restrictions = this.restrictions ?? { hasHandlers: state.extensions.length > 0 };
    const callId = ++this.#lastCallId;
    const checked = new AbortController();
    this.#checks.set(callId, (question) => ask(question, checked.signal));
    const askNewest = async (): Promise<PermissionDecision | undefined> => {
      if (state.isLive) await this.#first;
      return checkRemotely([...this.#peers].at(-1) ?? this.#latest, { ...call, callId }, state, checked.signal);
    };
    const isExpectedToPass = !restrictions.hasHandlers && !isTurnedOff(call, restrictions);
    const allowedAnyway = isExpectedToPass ? [sleep(EXPECTED_ANSWER_MS, {}, { signal: checked.signal })] : [];
    try {
      return await unlessAborted(signal, Promise.race([askNewest(), ...allowedAnyway]));
    } finally {
      this.#checks.delete(callId);
      checked.abort();
    }
  }

  async #waitForConversation(runId: string, reason: string, signal: AbortSignal): Promise<void> {
    if ([...this.#peers].some((peer) => !peer.hasClosedCleanly)) return;
    const run = this.#findRun(runId);
    run?.warn(`${reason} So its tool calls wait while that conversation is not open.`);
    run?.activity.show({ kind: "waiting", text: "waiting for its conversation to be opened" });
    await once(this.#events, "added", { signal });
    run?.activity.showTool();
  }

  /** Waits for a subscriber. If that one leaves before the user has answered, the next one asks again. */
  async #ask(question: Question, signal: AbortSignal): Promise<Answer> {
    const callId = ++this.#lastCallId;
    while (!signal.aborted) {
      const peer = [...this.#peers].at(-1);
      if (!peer) {
        // This rejects when the signal aborts, which ends the loop.
        await once(this.#events, "added", { signal }).catch(ignore);
        continue;
      }
      // A subscriber that has gone has no dialog to close.
      const unsubscribe = onAbort(signal, () => peer.remote.withdraw({ callId }).catch(ignore));
      try {
        return await peer.remote.ask({ ...question, callId }, signal);
      } catch {
        // The question was withdrawn, or else the subscriber has left.
        if (!signal.aborted) this.#peers.delete(peer);
      } finally {
        unsubscribe();
      }
    }
    return undefined;
  }
}
