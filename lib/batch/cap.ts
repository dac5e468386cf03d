import type { Usage } from "@earendil-works/pi-ai";
import { Ended, endings } from "../../protocol/endings.ts";
import { onAbort } from "../../protocol/waiting.ts";
import type { Exchange, RequestSize } from "../shapes/parent.ts";
import type { Tab } from "./pacing.ts";
import type { Amount, Limits } from "./quotes.ts";
import { add, amountOf, capReached, isUnanswered, likelyCostOf, Quotes, WORST_CASE } from "./quotes.ts";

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
  readonly #quotes: Quotes;
  readonly #onChange: () => void;
  /** In the order in which they began. */
  readonly #begun = new Set<Account>();
  readonly #waiting = new Set<Waiter>();
  #reserved = 0;
  #inFlight = 0;

  constructor(limits: Limits, recorded: Amount, unrecorded: Amount, onChange: () => void) {
    this.#quotes = new Quotes(limits);
    this.unrecorded = { ...unrecorded };
    this.spent = add({ ...recorded }, unrecorded);
    this.#onChange = onChange;
  }

  get reached(): "cost" | "token" | undefined {
    return capReached(this.spent, this.#quotes.limits);
  }

  open(): Tab {
    const account: Account = { spent: 0, reserved: 0, latest: 0 };
    return {
      send: (exchange, size, signal) => this.#send(account, exchange, size, signal),
      charge: (usage) => this.#charge(account, usage),
      close: (isCompleted) => {
        this.#begun.delete(account);
        if (isCompleted) this.#quotes.learnTask(account.spent);
        this.#admit();
      },
    };
  }

  async #send(
    account: Account,
    exchange: () => Promise<Exchange>,
    sizeOf: () => RequestSize,
    signal: AbortSignal,
  ): Promise<Exchange> {
    if (!this.#quotes.isCapped) {
      const result = await exchange();
      this.#charge(account, result.message?.usage);
      return result;
    }
    const size = sizeOf();
    const share = await this.#reserve(account, size, signal);
    const likely = likelyCostOf(size);
    let result: Exchange | undefined;
    try {
      add(this.unrecorded, likely);
      this.#onChange();
      result = await exchange();
      return result;
    } finally {
      if (isUnanswered(result, signal)) add(this.spent, likely);
      else add(this.unrecorded, likely, -1);
      this.#quotes.learnRequest(size, result);
      this.#hold(account, share, -1);
      this.#charge(account, result?.message?.usage);
      this.#onChange();
    }
  }

  #charge(account: Account, usage: Usage | undefined): void {
    add(this.spent, amountOf(usage));
    account.spent += this.#quotes.share(amountOf(usage));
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
    const quotes = this.#quotes;
    const waiting = Map.groupBy(this.#waiting, ({ account }) => account);
    let promised = 0;
    for (const account of new Set([...this.#begun, ...waiting.keys()])) {
      for (const waiter of waiting.get(account) ?? []) {
        const share = quotes.reserveFor(waiter.size);
        const isAlone = this.#inFlight === 0 && promised === 0;
        if (!this.reached && !isAlone && quotes.share(this.spent) + this.#reserved + promised + share > WORST_CASE)
          return;
        this.#waiting.delete(waiter);
        waiter.admit(this.reached ? undefined : share);
        if (this.reached) continue;
        this.#begun.add(account);
        this.#hold(account, share, 1);
        account.latest = quotes.mostFor(waiter.size);
      }
      promised += Math.max(0, quotes.needOf(account) - account.reserved);
    }
  }

  #hold(account: Account, share: number, sign: 1 | -1): void {
    account.reserved += sign * share;
    this.#reserved += sign * share;
    this.#inFlight += sign;
  }
}
