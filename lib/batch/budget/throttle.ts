import PQueue from "p-queue";
import type { ModelResponse } from "../../domain/parent.ts";
import { after } from "../../shared/async.ts";
import { acquire } from "../../shared/semaphore.ts";

/** Each answer widens the window by this much, so that it grows by a quarter in a round. */
const GROWTH = 0.25;
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 60_000;
/** When the provider says how long to wait, our own back-off adds no more than this. */
const HIGHEST_FLOOR_MS = 2000;
/** After this long with no answer at all, the provider is no longer merely busy. */
const PATIENCE_MS = 15 * 60_000;

/** Paces all the model requests of a batch together, by what the provider will take. */
export class Throttle {
  readonly #widest: number;
  readonly #requests = new PQueue();
  readonly #onPause: ((ms: number) => void) | undefined;
  /** How many requests may be in flight. As in TCP, each answer widens it a little, and a rate limit halves it. */
  #window: number;
  /** Requests that were sent before the last cut say nothing about the window since. */
  #cuts = 0;
  #pausesInARow = 0;
  #pausedUntil = 0;
  #limitedSince: number | undefined;
  #cancelPause: (() => void) | undefined;

  constructor(concurrency: number, onPause?: (ms: number) => void) {
    this.#onPause = onPause;
    this.#widest = concurrency;
    this.#window = concurrency;
    this.#requests.concurrency = concurrency;
  }

  get isSlowed(): boolean {
    return this.#window < this.#widest || this.#requests.isPaused;
  }

  /** Sends when there is room. If the provider says to wait, everybody does, and the caller should then send again. */
  async send(sendRequest: () => Promise<ModelResponse>, signal: AbortSignal): Promise<ModelResponse> {
    const wasClosedInPause = this.#requests.isPaused && !this.#cancelPause;
    if (wasClosedInPause) this.#resumeAfter(Math.max(0, this.#pausedUntil - performance.now()));
    const release = await acquire(this.#requests, signal);
    if (!release) throw signal.reason;
    try {
      const cuts = this.#cuts;
      const result = await sendRequest();
      if (!result.fault && !signal.aborted) this.#speedUp();
      if (result.fault?.kind !== "wait") return result;
      this.#limitedSince ??= performance.now();
      if (performance.now() - this.#limitedSince > PATIENCE_MS) return { ...result, fault: { kind: "account" } };
      this.#slowDown(cuts === this.#cuts, result.fault.waitMs);
      return result;
    } finally {
      this.#requests.concurrency = Math.floor(this.#window);
      release();
    }
  }

  /** Stops a pause's timer from keeping the process alive. A later request still waits for the rest of the pause. */
  close(): void {
    this.#cancelPause?.();
    this.#cancelPause = undefined;
  }

  #speedUp(): void {
    this.#pausesInARow = 0;
    this.#limitedSince = undefined;
    this.#window = Math.min(this.#widest, this.#window + GROWTH);
  }

  /** Our own back-off is the floor, however soon the provider says that we may return. */
  #slowDown(isFirstSinceCut: boolean, askedMs: number | undefined): void {
    let backOffMs = 0;
    if (isFirstSinceCut) {
      backOffMs = FIRST_PAUSE_MS * 2 ** this.#pausesInARow;
      this.#pausesInARow++;
      this.#cuts++;
      this.#window = Math.max(1, Math.min(this.#window, this.#requests.pending) / 2);
    }
    const longestBackOffMs = askedMs === undefined ? LONGEST_PAUSE_MS : HIGHEST_FLOOR_MS;
    this.#pause(Math.max(askedMs ?? 0, Math.min(backOffMs, longestBackOffMs)));
  }

  #pause(pauseMs: number): void {
    if (performance.now() + pauseMs <= this.#pausedUntil) return;
    this.#pausedUntil = performance.now() + pauseMs;
    this.#requests.pause();
    this.#onPause?.(pauseMs);
    this.#resumeAfter(pauseMs);
  }

  #resumeAfter(ms: number): void {
    this.#cancelPause?.();
    this.#cancelPause = after(ms, () => {
      this.#cancelPause = undefined;
      this.#requests.start();
    });
  }
}
