import type PQueue from "p-queue";
import { onAbort } from "./async.ts";

/**
 * Uses a queue as a semaphore. Resolves to the function that releases the slot, or to undefined if the signal aborts
 * first. An abort after that leaves the slot taken, since its holder may have work to finish.
 */
export function acquire(queue: PQueue, signal: AbortSignal): Promise<(() => void) | undefined> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve(undefined);
    const waiting = new AbortController();
    const unsubscribe = onAbort(signal, () => waiting.abort());
    const hold = (): Promise<void> => {
      unsubscribe();
      return new Promise((release) => resolve(release));
    };
    // It rejects only if the wait is aborted.
    queue.add(hold, { signal: waiting.signal }).catch(() => resolve(undefined));
  });
}
