import type { Amount } from "../../domain/batch.ts";
import type { RequestSize } from "../../domain/parent.ts";
import { add, type CostEstimator, likelyCostOf } from "./estimator.ts";
import type { Account, SpendingStore, Totals } from "./spending.ts";

export interface PendingRequest {
  size: RequestSize;
  /** What is reserved for it. */
  share: number;
}

/** What one task has spent and reserved. Each "share" is a share of the batch's cap, from 0 to 1. */
export class TaskAccount {
  /** The requests in flight. */
  readonly requests = new Set<PendingRequest>();
  /** The most that the task's latest request could cost. Undefined unless the task has begun. */
  latestShare: number | undefined;
  /** Whether its request is the next to go, and the cap has no room for it. */
  isHeld = false;
  /** True once an output limit has cut one of its responses. Its limit is then lowered no more. */
  needsFullOutput = false;
  readonly #spent = { cost: 0, tokens: 0 };
  readonly #unanswered = { cost: 0, tokens: 0 };
  readonly #put: ReturnType<SpendingStore["open"]>;
  readonly #estimator: () => CostEstimator;

  constructor(put: ReturnType<SpendingStore["open"]>, estimator: () => CostEstimator) {
    this.#put = put;
    this.#estimator = estimator;
  }

  get spentShare(): number {
    return this.#estimator().share(this.#spent);
  }

  /** What the task is expected to need beyond its requests in flight. */
  get laterShare(): number {
    const { needed, reserved } = this.figures();
    return needed - reserved;
  }

  addBill(amount: Amount): void {
    add(this.#spent, amount);
  }

  addUnanswered(amount: Amount): void {
    add(this.#spent, amount);
    add(this.#unanswered, amount);
  }

  figures(latest: number | undefined = this.latestShare): Account {
    const requests = [...this.requests];
    const likely = requests.reduce((sum, { size }) => add(sum, likelyCostOf(size)), { cost: 0, tokens: 0 });
    const reserved = requests.reduce((sum, { share }) => sum + share, 0);
    const need = latest === undefined ? 0 : this.#estimator().needOf({ spent: this.spentShare, latest });
    return {
      cost: this.#spent.cost,
      tokens: this.#spent.tokens,
      likelyCost: likely.cost,
      likelyTokens: likely.tokens,
      unansweredCost: this.#unanswered.cost,
      unansweredTokens: this.#unanswered.tokens,
      reserved,
      needed: Math.max(reserved, need),
      inFlight: requests.length,
      begun: Number(latest !== undefined),
      held: Number(this.isHeld),
    };
  }

  /** Resolves to the batch's totals with this account in them. */
  save(figures: Account = this.figures()): Promise<Totals | undefined> {
    return this.#put(figures);
  }
}
