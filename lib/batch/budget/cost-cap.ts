import pLimit from "p-limit";
import type { ModelResponse, RequestLimiter, RequestSize } from "../../domain/parent.ts";
import { DEFAULT_CONCURRENCY } from "../../domain/tools.ts";
import { unlessAborted } from "../../shared/async.ts";
import { Ended, endings } from "../../shared/endings.ts";
import { ignore } from "../../shared/errors.ts";
import { amountOf, CostEstimator, capReached, isUnanswered, type Limits, likelyCostOf } from "./estimator.ts";
import type { SpendingStore } from "./spending.ts";
import { type PendingRequest, TaskAccount } from "./task-account.ts";

/** Requests seldom cost all that they could. Without this margin, the last ones under a cap would go one at a time. */
const MOST_COMMITTED = 1.08;

/** One task's use of its batch's cap. */
export interface TaskBudget extends Pick<RequestLimiter, "cap" | "send" | "charge"> {
  /** Frees the room that is kept for the task's later requests, until it sends another. */
  close(isCompleted: boolean): void;
}

/** `asked` is its size before its output limit is lowered. */
type WaitingRequest = PendingRequest & PromiseWithResolvers<void> & { task: TaskAccount; asked: RequestSize };

/**
 * Keeps a batch under its cap, in one process or across a queue's nodes.
 *
 * A request goes only if the cap has room for the most that it could cost, beside the requests in flight and what older
 * tasks are still expected to need. So the cap buys finished tasks. With no such rival a request always goes, and the cap
 * is therefore passed by at most 8% or one request. A task that has begun counts the older tasks of its own process; a new
 * task counts every task that has begun anywhere. So that a request need not reserve a model's whole output limit, that is
 * lowered to the request's share of what is left.
 */
export class CostCap {
  readonly #store: SpendingStore;
  /** The tasks of this process that have begun, oldest first. */
  readonly #begun = new Set<TaskAccount>();
  readonly #waiting = new Set<WaitingRequest>();
  readonly #oneAtATime = pLimit(1);
  #estimator: CostEstimator;
  #concurrency: number;
  /** The share of the cap that was unspent when the totals were last read. */
  #left = 1;
  #poll: NodeJS.Timeout | undefined;

  constructor(store: SpendingStore, limits: Limits) {
    this.#store = store;
    this.#estimator = new CostEstimator(limits);
    this.#concurrency = limits.concurrency ?? DEFAULT_CONCURRENCY;
  }

  /** Estimates are shares of the cap, so new limits discard them. */
  set limits({ maxCostUsd, maxTokens, concurrency = DEFAULT_CONCURRENCY }: Limits) {
    this.#concurrency = concurrency;
    const { limits } = this.#estimator;
    if (maxCostUsd !== limits.maxCostUsd || maxTokens !== limits.maxTokens)
      this.#estimator = new CostEstimator({ maxCostUsd, maxTokens });
  }

  /** `name` is unique to one execution of one task. */
  open(name: string): TaskBudget {
    const task = new TaskAccount(this.#store.open(name), () => this.#estimator);
    const update = (): void => {
      // Only a queue's server can fail this. Each save holds the whole account, and the one before a request is awaited.
      task.save().catch(ignore);
      this.#admitSoon();
    };
    return {
      cap: () => this.#estimator.limits,
      send: async (sendRequest, sizeOf, signal) => {
        signal.throwIfAborted();
        const asked = sizeOf();
        const request: WaitingRequest = { ...Promise.withResolvers(), task, asked, size: asked, share: 0 };
        let response: ModelResponse | undefined;
        try {
          this.#waiting.add(request);
          this.#admitSoon();
          await unlessAborted(signal, request.promise);
          signal.throwIfAborted();
          const { maxOutput } = request.size;
          response = await sendRequest(maxOutput < asked.maxOutput ? maxOutput : undefined);
          task.needsFullOutput ||= response.message?.stopReason === "length";
          return response;
        } finally {
          this.#waiting.delete(request);
          task.requests.delete(request);
          task.isHeld = false;
          // The provider may bill a request that was cut off before its answer.
          if (isUnanswered(response, signal)) task.addUnanswered(likelyCostOf(request.size));
          else task.addBill(amountOf(response?.message?.usage));
          this.#estimator.learnRequest(request.size, response);
          update();
        }
      },
      charge: (usage) => {
        task.addBill(amountOf(usage));
        update();
      },
      close: (isCompleted) => {
        if (isCompleted) this.#estimator.learnTask(task.spentShare);
        this.#begun.delete(task);
        task.latestShare = undefined;
        update();
      },
    };
  }

  #admitSoon(): void {
    if (this.#waiting.size > 0 && this.#oneAtATime.pendingCount === 0) void this.#oneAtATime(() => this.#admit());
  }

  /** Lets the waiting requests go in the order of their tasks' age, until one has no room. */
  async #admit(): Promise<void> {
    clearTimeout(this.#poll);
    const waiting = Map.groupBy(this.#waiting, ({ task }) => task);
    // Without a cap nothing is kept for older tasks, so they need not be visited.
    const { maxCostUsd, maxTokens } = this.#estimator.limits;
    const older = (maxCostUsd ?? maxTokens) ? this.#begun : [];
    let keptForOlder = 0;
    for (const task of new Set([...older, ...waiting.keys()])) {
      for (const request of waiting.get(task) ?? []) {
        if (!this.#waiting.has(request)) continue;
        try {
          const hasRoom = await this.#reserve(request, keptForOlder);
          if (!hasRoom) return this.#pollForRoom();
        } catch (error) {
          request.reject(error);
        }
        this.#waiting.delete(request);
      }
      keptForOlder += task.laterShare;
    }
  }

  /** Other processes may make room. The jitter keeps two nodes from refusing each other's trial reservations for ever. */
  #pollForRoom(): void {
    const { pollMs } = this.#store;
    if (pollMs) this.#poll = setTimeout(() => this.#admitSoon(), pollMs * (0.5 + Math.random()));
  }

  /**
   * Adds the request to its task's account, and only then looks at the totals, so that two nodes cannot both take the last
   * room. If there is none, it takes the request out again. Rejects when no request can go any more.
   */
  async #reserve(request: WaitingRequest, keptForOlder: number): Promise<boolean> {
    const { task, asked } = request;
    const estimator = this.#estimator;
    const maxOutput = task.needsFullOutput
      ? asked.maxOutput
      : estimator.outputFor(asked, this.#left, this.#concurrency);
    const size = { ...asked, maxOutput };
    const most = estimator.mostFor(size);
    request.size = size;
    request.share = estimator.reserveFor(size);
    task.requests.add(request);
    const own = task.figures(most);
    const totals = await task.save(own);
    if (!totals) throw new Ended(endings.interrupted());
    const reached = capReached(totals, estimator.limits);
    if (reached) throw new Ended(endings.capReached(reached));
    this.#left = 1 - estimator.share(totals);

    // The totals include this request and its task.
    const hasBegun = this.#begun.has(task);
    const hasRivals = hasBegun ? totals.inFlight > 1 || keptForOlder > 0 : totals.begun > 1;
    const committed = hasBegun ? totals.reserved + keptForOlder : totals.needed - own.needed + own.reserved;
    const hasRoom = !totals.isPaused && (!hasRivals || estimator.share(totals) + committed <= MOST_COMMITTED);
    const wasHeld = task.isHeld;
    task.isHeld = !hasRoom && !totals.isPaused && this.#waiting.has(request);
    if (!hasRoom || !this.#waiting.has(request)) {
      task.requests.delete(request);
      await task.save();
      return false;
    }
    this.#begun.add(task);
    task.latestShare = most;
    request.resolve();
    if (wasHeld) await task.save();
    return true;
  }
}
