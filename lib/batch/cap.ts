import type { Usage } from "@earendil-works/pi-ai";
import { Ended, endings } from "../../protocol/endings.ts";
import { noUsage } from "../../protocol/pi.ts";
import { onAbort } from "../../protocol/waiting.ts";
import type { Exchange, RequestSize } from "../shapes/parent.ts";
import { combineUsage, pricesFor } from "../shapes/usage.ts";
import type { BatchSettings } from "./task.ts";

/** A request's size is an estimate, and dense text has more tokens than it suggests. */
const INPUT_MARGIN = 1.25;
/** Requests seldom cost all that they could. Without this room, the last ones would go one at a time. */
const WORST_CASE = 1.08;
/** Until a model has sent one bill, its prices are only hearsay. */
const UNPROVEN_MARGIN = 16;
/** Until a task has finished, each is expected to need this many requests like its latest. */
const REQUESTS_EXPECTED = 4;

export interface Amount {
  cost: number;
  tokens: number;
}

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
  readonly #limits: Amount;
  readonly #onChange: () => void;
  /** In the order in which they began. */
  readonly #begun = new Set<Account>();
  readonly #waiting = new Set<Waiter>();
  /** For each model, the dearest bill by the power of two of the request's size. */
  readonly #dearest = new Map<string, number[]>();
  readonly #finished = { tasks: 0, spent: 0 };
  #reserved = 0;
  #inFlight = 0;

  constructor({ maxCostUsd, maxTokens }: BatchSettings, recorded: Amount, unrecorded: Amount, onChange: () => void) {
    this.#limits = { cost: maxCostUsd ?? Number.POSITIVE_INFINITY, tokens: maxTokens ?? Number.POSITIVE_INFINITY };
    this.unrecorded = { ...unrecorded };
    this.spent = add({ ...recorded }, unrecorded);
    this.#onChange = onChange;
  }

  get reached(): "cost" | "token" | undefined {
    if (this.spent.cost >= this.#limits.cost) return "cost";
    return this.spent.tokens >= this.#limits.tokens ? "token" : undefined;
  }

  open(): Account {
    return { spent: 0, reserved: 0, latest: 0 };
  }

  async send(
    account: Account,
    exchange: () => Promise<Exchange>,
    sizeOf: () => RequestSize,
    signal: AbortSignal,
  ): Promise<Exchange> {
    if (Math.min(this.#limits.cost, this.#limits.tokens) === Number.POSITIVE_INFINITY) {
      const result = await exchange();
      this.charge(account, result.message?.usage);
      return result;
    }
    const size = sizeOf();
    const share = await this.#reserve(account, size, signal);
    const likely = { cost: (size.input * pricesFor(size).input) / 1e6, tokens: size.input };
    let result: Exchange | undefined;
    try {
      add(this.unrecorded, likely);
      this.#onChange();
      result = await exchange();
      return result;
    } finally {
      const billed = amountOf(result?.message?.usage);
      const isUnanswered = result && !result.fault && signal.aborted && billed.tokens === 0;
      if (isUnanswered) add(this.spent, likely);
      else add(this.unrecorded, likely, -1);
      if (billed.tokens > 0 && !result?.fault) this.#learn(size, billed);
      this.#hold(account, share, -1);
      this.charge(account, result?.message?.usage);
      this.#onChange();
    }
  }

  charge(account: Account, usage: Usage | undefined): void {
    add(this.spent, amountOf(usage));
    account.spent += this.#share(amountOf(usage));
    this.#admit();
  }

  close(account: Account, isCompleted: boolean): void {
    this.#begun.delete(account);
    this.#finished.tasks += Number(isCompleted);
    this.#finished.spent += isCompleted ? account.spent : 0;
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
    const waiting = Map.groupBy(this.#waiting, ({ account }) => account);
    let promised = 0;
    for (const account of new Set([...this.#begun, ...waiting.keys()])) {
      for (const waiter of waiting.get(account) ?? []) {
        const share = this.#quote(waiter.size);
        const isAlone = this.#inFlight === 0 && promised === 0;
        if (!this.reached && !isAlone && this.#share(this.spent) + this.#reserved + promised + share > WORST_CASE)
          return;
        this.#waiting.delete(waiter);
        waiter.admit(this.reached ? undefined : share);
        if (this.reached) continue;
        this.#begun.add(account);
        this.#hold(account, share, 1);
        account.latest = this.#mostFor(waiter.size);
      }
      const { tasks, spent } = this.#finished;
      const needs = Math.max(
        account.latest,
        tasks > 0 ? spent / tasks - account.spent : REQUESTS_EXPECTED * account.latest,
      );
      promised += Math.max(0, needs - account.reserved);
    }
  }

  #hold(account: Account, share: number, sign: 1 | -1): void {
    account.reserved += sign * share;
    this.#reserved += sign * share;
    this.#inFlight += sign;
  }

  #quote(size: RequestSize): number {
    const bills = this.#dearest.get(modelOf(size));
    return bills ? this.#mostFor(size) : UNPROVEN_MARGIN * this.#mostFor(size);
  }

  /** From its own size and prices, and no less than the bill of any request that was about as large or smaller. */
  #mostFor(size: RequestSize): number {
    const [prices, input] = [pricesFor(size), size.input * INPUT_MARGIN];
    const cost = (input * Math.max(prices.input, prices.cacheWrite) + size.mostOutput * prices.output) / 1e6;
    const bills = this.#dearest.get(modelOf(size))?.slice(0, magnitudeOf(size) + 2) ?? [];
    return Math.max(this.#share({ cost, tokens: input + size.mostOutput }), ...bills.filter(Boolean));
  }

  #learn(size: RequestSize, billed: Amount): void {
    const bills = this.#dearest.get(modelOf(size)) ?? [];
    bills[magnitudeOf(size)] = Math.max(bills[magnitudeOf(size)] ?? 0, this.#share(billed));
    this.#dearest.set(modelOf(size), bills);
  }

  #share({ cost, tokens }: Amount): number {
    return Math.max(cost / this.#limits.cost, tokens / this.#limits.tokens);
  }
}

export function add(total: Amount, { cost, tokens }: Amount, sign: 1 | -1 = 1): Amount {
  return Object.assign(total, { cost: total.cost + sign * cost, tokens: total.tokens + sign * tokens });
}

function amountOf(usage = noUsage()): Amount {
  const { cost, totalTokens } = combineUsage(noUsage(), usage, 1);
  return { cost: cost.total, tokens: totalTokens };
}

function modelOf({ model }: RequestSize): string {
  return `${model.provider}/${model.id}`;
}

function magnitudeOf({ input }: RequestSize): number {
  return Math.floor(Math.log2(input + 1));
}
