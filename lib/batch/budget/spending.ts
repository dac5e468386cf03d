// Where a batch's spending is added up. This file keeps it in memory, and `cluster/redis/spending.ts` on a queue's server.

import type { Amount } from "../../domain/batch.ts";

export const EMPTY_ACCOUNT = {
  /** What has been billed, in dollars and tokens. It includes the unanswered requests. */
  cost: 0,
  tokens: 0,
  /** The likely cost of the requests in flight. */
  likelyCost: 0,
  likelyTokens: 0,
  /** The likely cost of requests that were cut off before their answer. */
  unansweredCost: 0,
  unansweredTokens: 0,
  /** Shares of the cap: the most that the requests in flight could cost, and what the task is expected to need in all. */
  reserved: 0,
  needed: 0,
  inFlight: 0,
  /** 1 from the task's first request until it ends. */
  begun: 0,
  /** 1 while the task's request is the next to go, and the cap has no room for it. */
  held: 0,
};

/** One task's figures. */
export type Account = typeof EMPTY_ACCOUNT;
/** The sums of a batch's accounts, and whether a provider's rate limit has paused all its requests. */
export type Totals = Account & { isPaused?: boolean };

export interface SpendingStore {
  /** Present if other processes change the totals too: how often a request that is waiting looks again. */
  pollMs?: number;
  /** Returns the function that replaces this account and reads the totals, in one step. Undefined means the batch has gone. */
  open(name: string): (account: Account) => Promise<Totals | undefined>;
}

export class MemorySpending implements SpendingStore {
  readonly totals: Account;
  readonly #onChange: () => void;

  /** `spent` is what earlier invocations spent, and `unrecorded` the part of it that no run's record holds. */
  constructor(spent: Amount, unrecorded: Amount, onChange: () => void) {
    this.totals = { ...EMPTY_ACCOUNT, ...spent, unansweredCost: unrecorded.cost, unansweredTokens: unrecorded.tokens };
    this.#onChange = onChange;
  }

  /** What would be missing from the runs' records if the process were killed now. */
  get unrecorded(): Amount {
    const { likelyCost, likelyTokens, unansweredCost, unansweredTokens } = this.totals;
    return { cost: likelyCost + unansweredCost, tokens: likelyTokens + unansweredTokens };
  }

  open(): ReturnType<SpendingStore["open"]> {
    let previous = EMPTY_ACCOUNT;
    return async (account) => {
      for (const key of Object.keys(account) as (keyof Account)[]) this.totals[key] += account[key] - previous[key];
      previous = account;
      this.#onChange();
      return { ...this.totals };
    };
  }
}
