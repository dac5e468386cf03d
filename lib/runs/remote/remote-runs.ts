import { randomUUID } from "node:crypto";
import type { EventEmitter } from "node:events";
import type { Plan } from "../../config/plan.ts";
import type { Services } from "../../domain/parent.ts";
import type { Ask } from "../../domain/permissions.ts";
import type { RunRecord, RunStatus } from "../../domain/record.ts";
import { spendingOf } from "../../domain/usage.ts";
import { type DescribedRun, detailOf, type RunEvents } from "../../domain/views.ts";
import { unlessAborted, within } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";
import { belongsElsewhere } from "../../system/processes/owners.ts";
import type { Subscriber } from "../../system/rpc/methods.ts";
import { Peer, type Remote } from "../../system/rpc/peer.ts";
import { reportRestrictions } from "../../system/rpc/remote-permissions.ts";

/** A process that has been suspended still accepts connections, and never answers. */
const DESCRIBE_WAIT_MS = 1000;

/** The user may control any run. A model may control only the runs of its own conversation. */
export type Caller = "user" | { sessionId: string | undefined };

/** The client side of the run service: what a manager does with runs that another process is executing. */
export class RemoteRuns {
  /** By run ID. Each counts towards the concurrency limit, and resolves when its run has settled or `close` is called. */
  readonly subscriptions = new Map<string, Promise<unknown>>();
  readonly #store: RunStore;
  readonly #events: EventEmitter<RunEvents>;
  readonly #closing = new AbortController();

  constructor(store: RunStore, events: EventEmitter<RunEvents>) {
    this.#store = store;
    this.#events = events;
  }

  /** Aborts when this manager closes, and when the given signal does. */
  untilClosing(signal: AbortSignal | undefined): AbortSignal {
    return AbortSignal.any([this.#closing.signal, ...(signal ? [signal] : [])]);
  }

  /** Calls the manager that owns a running run, if the caller may control that run. `verb` is for the error. */
  async control(
    record: RunRecord,
    caller: Caller | undefined,
    verb: string,
    call: (owner: Remote) => Promise<unknown>,
  ): Promise<void> {
    const isAllowed = caller === "user" || (record.detached && record.sessionId === caller?.sessionId);
    const peer = isAllowed ? await Peer.dial(record.owner?.socket) : undefined;
    if (!peer) throw belongsElsewhere(record, verb);
    await call(peer.remote).finally(() => peer.close());
  }

  /** Resolves to undefined if the run's owner does not answer. */
  async describe({ id, owner }: RunRecord): Promise<DescribedRun | undefined> {
    const peer = await Peer.dial(owner?.socket);
    if (!peer) return undefined;
    // If the owner has just gone, the caller describes the stored record.
    return within(DESCRIBE_WAIT_MS, peer.remote.describe({ id }).catch(ignore)).finally(() => peer.close());
  }

  /** Subscribes once a detached manager has started the run. Until then a placeholder counts it towards the limit. */
  async subscribeOnceStarted(started: Promise<RunStatus>, plan: Plan, services: Services): Promise<RunStatus> {
    const placeholder = randomUUID();
    // The next line gives a failure to the caller.
    this.subscriptions.set(placeholder, started.catch(ignore));
    const status = await started.finally(() => this.subscriptions.delete(placeholder));
    this.subscribe(status, plan, services);
    return status;
  }

  /** Emits a detached run's events here, and answers its questions and permission checks with these services. */
  subscribe(status: RunStatus, plan: Pick<Plan, "request" | "settings">, services: Services): void {
    const { id } = status;
    // This fails if the manager closes, or the run is pruned or unreadable. A conversation that is opened again is told
    // what it missed.
    const subscription = this.#follow(id, plan, services).catch(() => this.subscriptions.delete(id));
    this.subscriptions.set(id, subscription);
    this.#events.emit("launched", status, { request: plan.request, showsInWidget: plan.settings.backgroundWidget });
  }

  /** Ends the subscriptions. The runs go on. */
  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all(this.subscriptions.values());
  }

  /** Serves the run for as long as its owner is connected, and then takes its outcome from the store. */
  async #follow(
    id: string,
    { request, settings }: Pick<Plan, "request" | "settings">,
    services: Services,
  ): Promise<void> {
    const { signal } = this.#closing;
    const peer = await Peer.dial(
      (await this.#store.find(id)).record.owner?.socket,
      this.#subscriber(id, request, services),
    );
    if (peer) {
      const stopReporting = reportRestrictions(services.permissions, (restrictions) =>
        peer.remote.setRestrictions({ id, restrictions }),
      );
      // This rejects if the owner dies, and the store then settles the run.
      await peer.remote.subscribe({ id }, signal).catch(ignore);
      stopReporting?.();
      peer.close();
    }
    const { record, value } = await this.#store.waitUntilReleased(id, signal);
    this.subscriptions.delete(id);
    if (signal.aborted) return;
    const { followUpChars } = settings;
    this.#events.emit("settled", detailOf(record, value), { request, spending: spendingOf(record), followUpChars });
  }

  #subscriber(id: string, request: Plan["request"], services: Services): (owner: Peer) => Partial<Subscriber> {
    const questions = new Map<number, AbortController>();
    return (owner) => ({
      ...subscriberOf(id, owner, services, questions, this.#closing.signal),
      progress: async (progress) => this.#events.emit("progress", progress, { request }),
    });
  }
}

/** `ask` and `checkToolCall` reject while Pi is closing, so a dismissed dialog is not taken for an answer. */
function subscriberOf(
  id: string,
  owner: Peer,
  { ask, permissions }: Services,
  questions: Map<number, AbortController>,
  closing: AbortSignal,
): Partial<Subscriber> {
  const unlessClosing = <T>(result: T): T => {
    closing.throwIfAborted();
    return result;
  };
  const relay: Ask = (question, withdrawn) => unlessAborted(withdrawn, owner.remote.relayQuestion({ id, question }));
  return {
    withdraw: async ({ callId }) => questions.get(callId)?.abort(),
    checkToolCall:
      permissions &&
      ((call) => permissions.checkToolCall(call, relay, AbortSignal.any([closing, owner.gone])).then(unlessClosing)),
    ask:
      ask &&
      ((question) => {
        const withdrawal = new AbortController();
        questions.set(question.callId, withdrawal);
        return ask(question, AbortSignal.any([withdrawal.signal, closing, owner.gone]))
          .then(unlessClosing)
          .finally(() => questions.delete(question.callId));
      }),
  };
}
