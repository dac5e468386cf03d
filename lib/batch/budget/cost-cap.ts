import type { Usage } from "@earendil-works/pi-ai";
import type { ModelResponse, RequestSize } from "../../domain/parent.ts";
import { onAbort } from "../../shared/async.ts";
import { Ended, endings } from "../../shared/endings.ts";
import type { Amount, Limits } from "./estimator.ts";
import { add, amountOf, CostEstimator, capReached, isUnanswered, likelyCostOf, WORST_CASE } from "./estimator.ts";
import type { TaskBudget } from "./limiter.ts";

/** One task's dealings with the cap. Its figures are shares of the cap, from 0 to 1. */
interface Account {
  spent: number;
  reserved: number;
  latest: number;
}

interface Waiter {
  account: Account;
  size: RequestSize;
  /** With the share that is now reserved, or undefined when the cap has been reached. */
  admit(share: number | undefined): void;
}

/**
 * Keeps a batch under its cap. A request goes only if the cap has room for the most that it could cost, beside the other
 * requests in flight and what the tasks that began earlier still need. The oldest task may always go alone, so the cap
 * is passed by 8% or by one request.
 */
export class Cap {
  /** Over all sittings. */
  readonly spent: Amount;
  /** What no run's record holds: the likely cost of requests that are in flight, or were cut off unanswered. */
  readonly unrecorded: Amount;
  readonly #estimator: CostEstimator;
  readonly #onChange: () => void;
  /** In the order in which they began. */
  readonly #begun = new Set<Account>();
  readonly #waiting = new Set<Waiter>();
  #reserved = 0;
  #inFlight = 0;

  constructor(limits: Limits, recorded: Amount, unrecorded: Amount, onChange: () => void) {
    this.#estimator = new CostEstimator(limits);
    this.unrecorded = { ...unrecorded };
    this.spent = add({ ...recorded }, unrecorded);
    this.#onChange = onChange;
  }

  get reached(): "cost" | "token" | undefined {
    return capReached(this.spent, this.#estimator.limits);
  }

  open(): TaskBudget {
    const account: Account = { spent: 0, reserved: 0, latest: 0 };
    return {
      send: (sendRequest, size, signal) => this.#send(account, sendRequest, size, signal),
      charge: (usage) => this.#charge(account, usage),
      close: (isCompleted) => {
        this.#begun.delete(account);
        if (isCompleted) this.#estimator.learnTask(account.spent);
        this.#admit();
      },
    };
  }

  async #send(
    account: Account,
    sendRequest: () => Promise<ModelResponse>,
    sizeOf: () => RequestSize,
    signal: AbortSignal,
  ): Promise<ModelResponse> {
    if (!this.#estimator.isCapped) {
      const result = await sendRequest();
      this.#charge(account, result.message?.usage);
      return result;
    }
    const size = sizeOf();
    const share = await this.#reserve(account, size, signal);
    const likely = likelyCostOf(size);
    let result: ModelResponse | undefined;
    try {
      add(this.unrecorded, likely);
      this.#onChange();
      result = await sendRequest();
      return result;
    } finally {
      if (isUnanswered(result, signal)) add(this.spent, likely);
      else add(this.unrecorded, likely, -1);
      this.#estimator.learnRequest(size, result);
      this.#hold(account, share, -1);
      this.#charge(account, result?.message?.usage);
      this.#onChange();
    }
  }

  #charge(account: Account, usage: Usage | undefined): void {
    add(this.spent, amountOf(usage));
    account.spent += this.#estimator.share(amountOf(usage));
    this.#admit();
  }

  async #reserve(account: Account, size: RequestSize, signal: AbortSignal): Promise<number> {
    signal.throwIfAborted();
    const { promise, resolve, reject } = Promise.withResolvers<number | undefined>();
    const waiter = { account, size, admit: resolve };
    const forget = onAbort(signal, () => this.#waiting.delete(waiter) && reject(signal.reason));
    this.#waiting.add(waiter);
    this.#admit();
    const share = await promise.finally(forget);
    if (share === undefined) throw new Ended(endings.capReached(this.reached ?? "cost"));
    return share;
  }

  #admit(): void {
    if (this.#waiting.size === 0) return;
    const estimator = this.#estimator;
    const waiting = Map.groupBy(this.#waiting, ({ account }) => account);
    let promised = 0;
    for (const account of new Set([...this.#begun, ...waiting.keys()])) {
      for (const waiter of waiting.get(account) ?? []) {
        const share = estimator.reserveFor(waiter.size);
        const isAlone = this.#inFlight === 0 && promised === 0;
        if (!this.reached && !isAlone && estimator.share(this.spent) + this.#reserved + promised + share > WORST_CASE)
          return;
        this.#waiting.delete(waiter);
        waiter.admit(this.reached ? undefined : share);
        if (this.reached) continue;
        this.#begun.add(account);
        this.#hold(account, share, 1);
        account.latest = estimator.mostFor(waiter.size);
      }
      promised += Math.max(0, estimator.needOf(account) - account.reserved);
    }
  }

  #hold(account: Account, share: number, sign: 1 | -1): void {
    account.reserved += sign * share;
    this.#reserved += sign * share;
    this.#inFlight += sign;
  }
}
