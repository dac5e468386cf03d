import { Ended, isProviderOut } from "../../protocol/endings.ts";
import type { Exchange, Pace } from "../shapes/parent.ts";
import type { Cap } from "./cap.ts";
import { Throttle } from "./throttle.ts";

/** All that a batch's requests wait for: room under the cap, the provider's rate limit, and an account that works. */
export class Pacing {
  readonly cap: Cap;
  readonly throttle: Throttle;
  /** Whether any of the cost is an estimate. */
  isEstimated = false;
  readonly #breaker = new AbortController();

  constructor(cap: Cap, concurrency: number) {
    this.cap = cap;
    this.throttle = new Throttle(concurrency);
  }

  /** Why no request can pass any more. Those in flight are left to finish, since they are paid for. */
  get halt(): Ended | undefined {
    return this.#breaker.signal.reason;
  }

  forTask(): Pace & { isHalted: boolean } {
    const { cap, throttle } = this;
    const account = cap.open();
    const pace: Pace & { isHalted: boolean } = {
      isHalted: false,
      send: async (exchange, size, signal) => {
        const waiting = AbortSignal.any([signal, this.#breaker.signal]);
        // The cap comes first: a young task that waited for it inside the throttle could shut an older one out.
        const throttled = (): Promise<Exchange> => throttle.send(exchange, waiting);
        for (;;) {
          const result = await cap.send(account, throttled, size, waiting);
          this.isEstimated ||= !!result.isEstimated;
          if (result.fault?.kind !== "wait") return result;
        }
      },
      charge: (usage) => cap.charge(account, usage),
      stepAside: () => cap.close(account, false),
      end: (ending) => {
        cap.close(account, ending.state === "completed");
        if (ending.state !== "failed" || !isProviderOut(ending.cause)) return;
        pace.isHalted = true;
        this.#breaker.abort(new Ended(ending));
      },
    };
    return pace;
  }
}
