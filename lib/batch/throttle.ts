import type { ProviderResponse } from "@earendil-works/pi-ai";
import { Ended, endings } from "../../protocol/endings.ts";
import { Turnstile } from "../../protocol/turnstile.ts";
import { after } from "../../protocol/waiting.ts";
import type { Exchange } from "../shapes/parent.ts";

/** Each answer widens the window by this much, so that it grows by a quarter in a round. */
const GROWTH = 0.25;
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 60_000;
/** After this long with no answer at all, a 429 fails its request. The pauses go on. */
const PATIENCE_MS = 15 * 60_000;
const RATE_LIMIT = /\b429\b|rate.?limit|too many requests/i;
const NO_CREDIT = /insufficient.?quota|out of credit|credit balance/i;

/** Paces all the model requests of a batch together, by the provider's rate limit and by the cost cap. */
export class Throttle {
  spent: number;
  readonly #cap: number;
  readonly #widest: number;
  readonly #requests = new Turnstile(() => this.#hasRoom());
  #window: number;
  /** Requests that were sent before the last cut say nothing about the window since. */
  #cuts = 0;
  #pausesInARow = 0;
  #pausedUntil = 0;
  #limitedSince: number | undefined;
  #cancelPause: (() => void) | undefined;
  #dearest: number | undefined;

  constructor(concurrency: number, spent: number, cap = Number.POSITIVE_INFINITY) {
    this.#widest = this.#window = concurrency;
    this.spent = spent;
    this.#cap = cap;
  }

  get isExhausted(): boolean {
    return this.spent >= this.#cap;
  }

  get isSlowed(): boolean {
    return this.#window < this.#widest || this.#cancelPause !== undefined;
  }

  /** Sends when there is room, and again after a 429. So a rate limit costs a run neither an attempt nor a turn. */
  async send<T extends Exchange>(exchange: () => Promise<T>, signal: AbortSignal): Promise<T> {
    for (;;) {
      if (!(await this.#requests.enter(signal))) throw signal.reason;
      try {
        if (this.isExhausted) throw new Ended(endings.capReached());
        const cuts = this.#cuts;
        const result = await exchange();
        if (!isRateLimited(result)) return this.#count(result, signal.aborted);
        this.#slowDown(cuts === this.#cuts, retryAfterMs(result.response));
        if (performance.now() - (this.#limitedSince ?? 0) > PATIENCE_MS) return result;
      } finally {
        this.#requests.leave();
      }
    }
  }

  close(): void {
    this.#cancelPause?.();
  }

  /** Under a cap, each request in flight is expected to cost as much as the dearest so far. The first goes alone. */
  #hasRoom(): boolean {
    const { inside } = this.#requests;
    if (this.isExhausted) return true;
    if (this.#cancelPause || inside >= Math.floor(this.#window)) return false;
    if (inside === 0 || this.#cap === Number.POSITIVE_INFINITY) return true;
    return this.#dearest !== undefined && this.spent + inside * this.#dearest < this.#cap;
  }

  #count<T extends Exchange>(result: T, wasAborted: boolean): T {
    const cost = Math.max(0, result.message?.usage?.cost?.total || 0);
    this.spent += cost;
    if (wasAborted || !result.message || result.message.stopReason === "error") return result;
    this.#dearest = Math.max(this.#dearest ?? 0, cost);
    this.#pausesInARow = 0;
    this.#limitedSince = undefined;
    this.#window = Math.min(this.#widest, this.#window + GROWTH);
    return result;
  }

  #slowDown(isNews: boolean, askedMs: number | undefined): void {
    this.#limitedSince ??= performance.now();
    if (isNews) {
      this.#cuts++;
      this.#window = Math.max(1, Math.min(this.#window, this.#requests.inside) / 2);
    }
    const pauseMs = askedMs ?? (isNews ? Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** this.#pausesInARow) : 0);
    if (isNews) this.#pausesInARow++;
    if (performance.now() + pauseMs <= this.#pausedUntil) return;
    this.#pausedUntil = performance.now() + pauseMs;
    this.#cancelPause?.();
    this.#cancelPause = after(pauseMs, () => {
      this.#cancelPause = undefined;
      this.#requests.admit();
    });
  }
}

/** Only a request that streamed nothing can be sent again unnoticed. */
function isRateLimited({ message, response }: Exchange): boolean {
  const text = message?.errorMessage ?? "";
  if (message?.stopReason !== "error" || message.content?.length > 0 || NO_CREDIT.test(text)) return false;
  return response && response.status >= 400 ? response.status === 429 : RATE_LIMIT.test(text);
}

/** `Retry-After` is either seconds or a date. */
function retryAfterMs(response: ProviderResponse | undefined): number | undefined {
  const { "retry-after-ms": ms, "retry-after": text = "" } = response?.headers ?? {};
  return [Number(ms), text ? Number(text) * 1000 : Number.NaN, Date.parse(text) - Date.now()].find(Number.isFinite);
}
