import { setMaxListeners } from "node:events";
import type { BatchResult, Task } from "./task.ts";

/** A batch's seam. Where the tasks come from, and where they run, is behind it. */
export interface Performer {
  /** The next task that needs a run, or undefined when none is left. */
  take(): Task | undefined;
  /** Resolves to undefined if the signal cut the task short. A rejection ends the batch. */
  perform(task: Task, signal: AbortSignal): Promise<BatchResult | undefined>;
}

/** A result that the consumer has not taken keeps its slot, so a slow consumer slows the batch instead of filling memory. */
export async function* dispatch(
  performer: Performer,
  concurrency: number,
  outer: AbortSignal,
): AsyncGenerator<BatchResult> {
  const halt = new AbortController();
  const signal = AbortSignal.any([outer, halt.signal]);
  setMaxListeners(0, signal);
  const ready: BatchResult[] = [];
  const active = new Set<Promise<unknown>>();
  let changed = Promise.withResolvers<void>();
  try {
    for (;;) {
      const task = !signal.aborted && active.size + ready.length < concurrency && performer.take();
      if (task) {
        const work: Promise<unknown> = performer
          .perform(task, signal)
          // What refuses one checked task, such as a full disk, would refuse them all.
          .then((result) => result && ready.push(result), halt.abort.bind(halt))
          .finally(() => active.delete(work) && changed.resolve());
        active.add(work);
      } else if (ready.length > 0) yield ready.shift() as BatchResult;
      else if (active.size === 0) break;
      else {
        changed = Promise.withResolvers();
        await changed.promise;
      }
    }
    halt.signal.throwIfAborted();
  } finally {
    halt.abort();
    await Promise.all(active);
  }
}
