import { addAbortListener } from "node:events";
import pTimeout from "p-timeout";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Like setTimeout, which would fire at once for a delay of more than 24 days. Returns the function that cancels. */
export function after(ms: number, action: () => void, { isReferenced = true } = {}): () => void {
  let timer: NodeJS.Timeout;
  const arm = (left: number): void => {
    timer = setTimeout(
      left > LONGEST_TIMER_MS ? () => arm(left - LONGEST_TIMER_MS) : action,
      Math.min(left, LONGEST_TIMER_MS),
    );
    if (!isReferenced) timer.unref();
  };
  arm(ms);
  return () => clearTimeout(timer);
}

/** The work's result, or undefined if it takes longer than `ms`. The work itself goes on. */
export function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return pTimeout(work, { milliseconds: Math.min(Math.max(ms, 1), LONGEST_TIMER_MS), message: false });
}

/** The work's result, or undefined once the signal aborts. The work itself goes on. */
export function unlessAborted<T>(signal: AbortSignal, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const forget = onAbort(signal, () => resolve(undefined));
    work.then(resolve, reject).finally(forget);
  });
}

/** Calls the listener when the signal aborts, or soon if it already has. Returns the function that unsubscribes. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  const subscription = signal && addAbortListener(signal, listener);
  return () => subscription?.[Symbol.dispose]();
}

/** Repeats `work`, never concurrently, until the returned function is called. `work` must not reject. */
export function poll(everyMs: number, work: () => Promise<unknown>): () => void {
  let isStopped = false;
  const timer = setTimeout(async () => {
    await work();
    if (!isStopped) timer.refresh();
  }, everyMs).unref();
  return () => {
    isStopped = true;
    clearTimeout(timer);
  };
}

const LONGEST_TURN_MS = 5;
let turnBeganAt = 0;

/** For a long loop of synchronous work. It lets the event loop run every few milliseconds. */
export async function yieldIfDue(): Promise<void> {
  if (performance.now() - turnBeganAt < LONGEST_TURN_MS) return;
  await new Promise((resume) => setImmediate(resume));
  turnBeganAt = performance.now();
}
