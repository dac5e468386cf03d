import { EventEmitter, on, setMaxListeners } from "node:events";
import PQueue from "p-queue";
import { unlessAborted } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import { acquire } from "../shared/semaphore.ts";

/** Resolves to undefined if the signal cut it short. A rejection cuts all the others short. */
export type Step<Result> = (signal: AbortSignal) => Promise<Result | undefined>;

/**
 * Runs steps concurrently, and yields their results as they come. The source is asked for a step only when there is room
 * for one. A result that the consumer has not taken keeps its room, so a slow consumer slows the batch instead of filling
 * memory. If the source throws or `isHalted` turns true, the running steps finish first.
 */
export async function* dispatch<Result>(
  source: AsyncIterator<Step<Result>>,
  { concurrency, isHalted }: { concurrency: number; isHalted(): boolean },
  outer: AbortSignal,
): AsyncGenerator<Result> {
  const cancel = new AbortController();
  const halt = new AbortController();
  const signal = AbortSignal.any([outer, cancel.signal]);
  const noMore = AbortSignal.any([signal, halt.signal]);
  setMaxListeners(0, signal);
  const slots = new PQueue({ concurrency });
  const events = new EventEmitter();
  const results = on(events, "result", { close: ["end"] }) as AsyncIterable<[Result, taken: () => void]>;
  const run = async (step: Step<Result>): Promise<void> => {
    const result = await step(signal).catch((error) => cancel.abort(error));
    if (isHalted()) halt.abort();
    if (result) await unlessAborted(cancel.signal, new Promise((taken) => events.emit("result", result, taken)));
  };
  /** Resolves to undefined when no more steps are to start. */
  const nextStep = async (): Promise<Step<Result> | undefined> => {
    if (isHalted()) return undefined;
    const next = await unlessAborted(noMore, source.next());
    return next && !next.done ? next.value : undefined;
  };
  const feed = async (): Promise<void> => {
    for (;;) {
      const release = await acquire(slots, noMore);
      if (!release) return;
      let step: Step<Result> | undefined;
      try {
        step = await nextStep();
      } finally {
        if (!step) release();
      }
      if (!step) return;
      void run(step).finally(release);
    }
  };
  const fed = feed().finally(() => slots.onIdle());
  // The source's error is thrown below, after the results of the steps that were running.
  const ended = fed.catch(ignore).then(() => events.emit("end"));
  try {
    for await (const [result, taken] of results) {
      yield result;
      taken();
    }
    cancel.signal.throwIfAborted();
    await fed;
  } finally {
    cancel.abort();
    // Not awaited: a source that is waiting for its next task may wait for ever. By then nobody can take its error.
    source.return?.().catch(ignore);
    await ended;
  }
}
