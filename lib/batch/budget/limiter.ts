import type { ModelResponse, RequestLimiter } from "../../domain/parent.ts";
import { Ended, isProviderOut } from "../../shared/endings.ts";
import type { Throttle } from "./throttle.ts";

/** One task's dealings with its batch's cap. */
export interface TaskBudget extends Pick<RequestLimiter, "send" | "charge"> {
  /** The task needs no room until it sends again. */
  close(isCompleted: boolean): void;
}

/** All that a batch's requests wait for: room under the cap, the provider's rate limit, and an account that works. */
export class BatchLimiter {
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

  forTask(budget: TaskBudget): RequestLimiter & { isHalted: boolean } {
    const limiter: RequestLimiter & { isHalted: boolean } = {
      isHalted: false,
      send: async (sendRequest, size, signal) => {
        const waiting = AbortSignal.any([signal, this.#breaker.signal]);
        // The cap comes first: a young task that waited for it inside the throttle could shut an older one out.
        const throttled = (): Promise<ModelResponse> => this.throttle.send(sendRequest, waiting);
        for (;;) {
          const result = await budget.send(throttled, size, waiting);
          this.isEstimated ||= !!result.isEstimated;
          if (result.fault?.kind !== "wait") return result;
        }
      },
      charge: (usage) => budget.charge(usage),
      stepAside: () => budget.close(false),
      end: (ending) => {
        budget.close(ending.state === "completed");
        if (ending.state !== "failed" || !isProviderOut(ending.cause)) return;
        limiter.isHalted = true;
        this.#breaker.abort(new Ended(ending));
      },
    };
    return limiter;
  }
}
