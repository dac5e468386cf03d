import { after } from "../../shared/async.ts";

/** An attempt's time limit. Time spent waiting for a batch's limiter or for a free CPU core does not count. */
export class AttemptTimeout {
  readonly #onExpiry: () => void;
  #leftMs: number;
  #pauses = 0;
  #stopClock: () => void;

  constructor(ms: number | undefined, onExpiry: (ms: number) => void) {
    const limitMs = ms || Number.POSITIVE_INFINITY;
    this.#leftMs = limitMs;
    this.#onExpiry = () => onExpiry(limitMs);
    this.#stopClock = this.#startClock();
  }

  /** Stops the clock until the returned function is called, once. Pauses may overlap. */
  pause(): () => void {
    if (this.#pauses++ === 0) this.#stopClock();
    return () => {
      if (--this.#pauses === 0) this.#stopClock = this.#startClock();
    };
  }

  #startClock(): () => void {
    const startedAt = performance.now();
    const cancel = after(Math.max(0, this.#leftMs), this.#onExpiry);
    return () => {
      cancel();
      this.#leftMs -= performance.now() - startedAt;
    };
  }
}
