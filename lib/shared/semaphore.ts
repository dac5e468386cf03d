import { onAbort } from "./async.ts";

/** Lets callers in, in order, for as long as a condition holds. */
export class Turnstile {
  inside = 0;
  readonly #hasRoom: () => boolean;
  readonly #waiting = new Set<() => void>();

  constructor(hasRoom: () => boolean) {
    this.#hasRoom = hasRoom;
  }

  /** Resolves to false if the signal aborts first. After true, call `leave`. */
  enter(signal: AbortSignal): Promise<boolean> {
    if (signal.aborted) return Promise.resolve(false);
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const letIn = (): void => resolve(true);
    const forget = onAbort(signal, () => this.#waiting.delete(letIn) && resolve(false));
    this.#waiting.add(letIn);
    this.admit();
    return promise.finally(forget);
  }

  leave(): void {
    this.inside--;
    this.admit();
  }

  /** Call it when the condition may have come true. */
  admit(): void {
    for (const letIn of this.#waiting) {
      if (!this.#hasRoom()) return;
      this.#waiting.delete(letIn);
      this.inside++;
      letIn();
    }
  }
}
