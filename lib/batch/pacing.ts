import { Ended, isProviderOut } from "../../protocol/endings.ts";
import type { Exchange, Pace } from "../shapes/parent.ts";
import type { Throttle } from "./throttle.ts";

/** One task's dealings with its batch's cap. */
export interface Tab extends Pick<Pace, "send" | "charge"> {
  /** The task needs no room until it sends again. */
  close(isCompleted: boolean): void;
}

/** All that a batch's requests wait for: room under the cap, the provider's rate limit, and an account that works. */
export class Pacing {
  readonly throttle: Throttle;
  /** Whether any of the cost is an estimate. */
  isEstimated = false;
  readonly #breaker = new AbortController();

  constructor(throttle: Throttle) {
    this.throttle = throttle;
  }

  /** Why no request can pass any more. Those in flight are left to finish, since they are paid for. */
  get halt(): Ended | undefined {
    return this.#breaker.signal.reason;
  }

  forTask(tab: Tab): Pace & { isHalted: boolean } {
    const pace: Pace & { isHalted: boolean } = {
      isHalted: false,
      send: async (exchange, size, signal) => {
        const waiting = AbortSignal.any([signal, this.#breaker.signal]);
        // The cap comes first: a young task that waited for it inside the throttle could shut an older one out.
        const throttled = (): Promise<Exchange> => this.throttle.send(exchange, waiting);
        for (;;) {
          const result = await tab.send(throttled, size, waiting);
          this.isEstimated ||= !!result.isEstimated;
          if (result.fault?.kind !== "wait") return result;
        }
      },
      charge: (usage) => tab.charge(usage),
      stepAside: () => tab.close(false),
      end: (ending) => {
        tab.close(ending.state === "completed");
        if (ending.state !== "failed" || !isProviderOut(ending.cause)) return;
        pace.isHalted = true;
        this.#breaker.abort(new Ended(ending));
      },
    };
    return pace;
  }
}
