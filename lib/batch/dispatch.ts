import { setMaxListeners } from "node:events";
import { onAbort } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import type { Task, TaskResult } from "./task.ts";

export interface Performer {
  /** The next task that needs a run, or undefined when none is left. */
  take(): Task | undefined;
  /** Resolves to undefined if the signal cut the task short. A rejection ends the batch. */
  perform(task: Task, signal: AbortSignal): Promise<TaskResult | undefined>;
  /**
   * For a source that has not ended. It is asked for its next when there is room and `take` has nothing. Each step gives
   * `take` a task, or yields a result that needs no run. If it throws, the running tasks finish first.
   */
  arrivals?: AsyncIterator<TaskResult | undefined>;
  /** Once this is true, nothing more is taken or awaited, and the running tasks finish. */
  isHalted?(): boolean;
}

/** A result that the consumer has not taken keeps its slot, so a slow consumer slows the batch instead of filling memory. */
export async function* dispatch(
  performer: Performer,
  concurrency: number,
  outer: AbortSignal,
): AsyncGenerator<TaskResult> {
  const halt = new AbortController();
  const signal = AbortSignal.any([outer, halt.signal]);
  setMaxListeners(0, signal);
  const ready: TaskResult[] = [];
  const active = new Set<Promise<unknown>>();
  let changed = Promise.withResolvers<void>();
  let { arrivals } = performer;
  let isListening = false;
  let broken: { error: unknown } | undefined;
  const listen = async (source: NonNullable<typeof arrivals>): Promise<void> => {
    isListening = true;
    const { done, value } = await source.next().catch((error) => {
      broken = { error };
      return { done: true, value: undefined };
    });
    if (done) arrivals = undefined;
    else if (value) ready.push(value);
    isListening = false;
    changed.resolve();
  };
  const forget = onAbort(signal, () => changed.resolve());
  try {
    for (;;) {
      const isOver = signal.aborted || !!performer.isHalted?.();
      const hasRoom = !isOver && active.size + ready.length < concurrency;
      const task = hasRoom && performer.take();
      if (hasRoom && !task && arrivals && !isListening) void listen(arrivals);
      if (task) {
        const work: Promise<unknown> = performer
          .perform(task, signal)
          // What refuses one checked task, such as a full disk, would refuse them all.
          .then((result) => result && ready.push(result), halt.abort.bind(halt))
          .finally(() => active.delete(work) && changed.resolve());
        active.add(work);
      } else if (ready.length > 0) yield ready.shift() as TaskResult;
      else if (active.size === 0 && (!arrivals || isOver)) break;
      else {
        changed = Promise.withResolvers();
        await changed.promise;
      }
    }
    halt.signal.throwIfAborted();
    if (broken) throw broken.error;
  } finally {
    forget();
    halt.abort();
    // Not awaited: a source that is waiting for its next task may wait for ever.
    arrivals?.return?.().catch(ignore);
    await Promise.all(active);
  }
}
