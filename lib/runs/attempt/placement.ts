import * as v from "valibot";
import type { AttemptGuest, AttemptHost } from "../../../protocol/endpoints.ts";
import type { Job } from "../../../protocol/job.ts";
import { AttemptSummary } from "../../../protocol/messages.ts";
import { onAbort, unlessAborted, within } from "../../shared/async.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import type { Lease } from "../../system/pool/pool.ts";
import { type ActiveAttempt, type Attribution, activeAttempts, attributeCrash } from "./crash-attribution.ts";

/** The time that a worker may take, beyond the grace period, to end its child processes and reply. */
export const CLEAN_UP_MS = 500;

let serial = 0;

/** A worker that has room for an attempt, and the job to give it. */
export interface Assignment {
  lease: Lease;
  job: Omit<Job, "steering">;
}

interface Listeners {
  hostFor(placement: Placement): AttemptHost;
  /** `cause` is a phrase that can follow "The worker". */
  onLost(cause: string, attribution?: Attribution): void;
  onStalled(): void;
}

/** An attempt's session in one worker. An attempt gets a second one only if it moves away from a stalled worker. */
export class Placement {
  readonly guest: AttemptGuest;
  readonly active: ActiveAttempt;
  /** The session's calls that are being served, by their IDs. */
  readonly calls = new Map<number, AbortController>();
  readonly #lease: Lease;
  readonly #key = String(++serial);
  readonly #abandonment = new AbortController();
  /** Resolves when the worker has closed the session, or to undefined if the worker died or failed first. */
  readonly #summary: Promise<AttemptSummary | undefined>;
  readonly #unwatchDeath: () => void;
  readonly #onStalled: () => void;

  constructor(lease: Lease, job: Job, { hostFor, onLost, onStalled }: Listeners) {
    const { worker } = lease;
    this.#lease = lease;
    this.#onStalled = onStalled;
    this.active = { runId: job.runId, worker, isShared: job.isShared, extensionCalls: new Set() };
    activeAttempts.add(this.active);
    this.guest = worker.remote.attempts[this.#key] as AttemptGuest;
    worker.attempts[this.#key] = hostFor(this);
    worker.on("stalled", onStalled);
    this.#unwatchDeath = onAbort(worker.died, () => onLost(worker.died.reason, attributeCrash(this.active)));
    const closed = worker.remote.run(this.#key, job).then((answer) => v.parse(AttemptSummary, answer));
    const rejected = (error: unknown): undefined => {
      if (!this.abandoned.aborted) onLost(`failed (${messageOf(error)})`);
    };
    this.#summary = unlessAborted(worker.died, closed.catch(rejected));
  }

  /** Aborts when the attempt has moved on to another worker. */
  get abandoned(): AbortSignal {
    return this.#abandonment.signal;
  }

  /** Sends a message that needs no reply. It is refused only if the session has closed, and so no longer needs it. */
  tell(send: (guest: AttemptGuest) => Promise<void>): void {
    send(this.guest).catch(ignore);
  }

  /** Waits for the session to close, and kills the worker if it does not respond. No call is served after this. */
  async close(graceMs: number): Promise<AttemptSummary | undefined> {
    const { worker, isShared } = this.active;
    const summary = await within(graceMs, this.#summary);
    // A worker that still responds is not killed, so that it can reap its child processes and finish its other runs.
    const patienceMs = isShared ? Math.max(graceMs, CLEAN_UP_MS) : CLEAN_UP_MS;
    const mayBeStuck = !summary && !worker.died.aborted;
    if (mayBeStuck && !(await worker.answersWithin(patienceMs))) worker.kill("stopped responding");
    delete worker.attempts[this.#key];
    return summary;
  }

  release(isReusable: boolean): Promise<void> {
    this.#unwatchDeath();
    this.active.worker.off("stalled", this.#onStalled);
    activeAttempts.delete(this.active);
    return this.#lease.release(isReusable);
  }

  /**
   * Leaves the session waiting for an answer that it never gets. If it were told to abort, it would write to a
   * transcript that is now another session's. It ends with its worker, which takes no new run.
   */
  abandon(): Promise<void> {
    this.#abandonment.abort();
    delete this.active.worker.attempts[this.#key];
    return this.release(false);
  }
}
