import PQueue from "p-queue";
import type { RequestLimiter, SendRequest } from "../../domain/parent.ts";
import { Ended, isProviderDown } from "../../shared/endings.ts";
import { acquire } from "../../shared/semaphore.ts";
import type { TaskBudget } from "./cost-cap.ts";
import type { Throttle } from "./throttle.ts";

/** After a shared worker crashes, all its runs may want a process of their own at once. */
const MOST_ISOLATED = 8;

/** Everything that a batch's requests wait for: room under the cap, the provider's rate limit, and a working account. */
export class BatchLimiter {
  readonly throttle: Throttle;
  /** Whether any of the cost is an estimate. */
  isEstimated = false;
  readonly #breaker = new AbortController();
  readonly #isolated = new PQueue({ concurrency: MOST_ISOLATED });

  constructor(throttle: Throttle) {
    this.throttle = throttle;
  }

  /** Why no request can pass any more. The requests in flight are left to finish, since they are paid for. */
  get halt(): Ended | undefined {
    return this.#breaker.signal.reason;
  }

  forTask(budget: TaskBudget): RequestLimiter {
    let isolation: Promise<(() => void) | undefined> | undefined;
    return {
      cap: budget.cap,
      send: async (sendRequest, size, signal) => {
        const waiting = AbortSignal.any([signal, this.#breaker.signal]);
        // The cap comes first. A new task that waited for it inside the throttle could block one that has begun.
        const throttled: SendRequest = (loweredOutput) => this.throttle.send(() => sendRequest(loweredOutput), waiting);
        for (;;) {
          const response = await budget.send(throttled, size, waiting);
          this.isEstimated ||= !!response.isEstimated;
          if (response.fault?.kind !== "wait" && !response.mustRepeat) return response;
        }
      },
      charge: (usage) => budget.charge(usage),
      isolate: async (signal) => {
        // While it waits, the task keeps no room under the cap.
        budget.close(false);
        isolation = acquire(this.#isolated, signal);
        await isolation;
      },
      end: (ending) => {
        budget.close(ending.state === "completed");
        void isolation?.then((release) => release?.());
        if (ending.state === "failed" && isProviderDown(ending.cause)) this.#breaker.abort(new Ended(ending));
      },
    };
  }
}
