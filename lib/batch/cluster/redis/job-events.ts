import { QueueEvents } from "bullmq";
import { within } from "../../../shared/async.ts";
import { ignore } from "../../../shared/errors.ts";
import type { RemoteQueue } from "./remote-queue.ts";

/** Wakes the coordinator when one of a batch's jobs ends or returns to the queue. The queue itself says which. */
export class JobEvents {
  readonly #events: QueueEvents;
  #happened = Promise.withResolvers<void>();

  constructor({ name, options }: RemoteQueue) {
    // An error only costs events, which `next` does not depend on.
    this.#events = new QueueEvents(name, options).on("error", ignore);
    for (const event of ["completed", "failed", "waiting"] as const) this.#events.on(event, () => this.wake());
  }

  /** Resolves at once if something has happened since the last call. The time limit covers events that were missed. */
  async next(limitMs: number): Promise<void> {
    await within(limitMs, this.#happened.promise);
    this.#happened = Promise.withResolvers();
  }

  wake(): void {
    this.#happened.resolve();
  }

  /** Does not wait, since a frozen server would never answer. A connection that fails to close has gone already. */
  close(): void {
    this.#events.close().catch(ignore);
  }
}
