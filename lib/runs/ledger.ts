import * as v from "valibot";
import type { Budget } from "../domain/options.ts";
import { Accounting, type Spending, tokensOf } from "../domain/record.ts";
import { addUsage, combineUsage } from "../domain/usage.ts";
import { noUsage } from "../shared/pi/sdk.ts";

/** The usage of all a run's attempts and child runs. It is kept on the main thread to survive a worker's crash. */
export class Ledger {
  readonly total: Accounting;
  readonly #parentRun: Ledger | undefined;
  readonly #byModel = new Map<string, Spending>();

  /** `earlier` is a resumed run's previous usage. It counts in `total`, but not in `spending`. */
  constructor(earlier: Partial<Accounting> = {}, parentRun?: Ledger) {
    this.#parentRun = parentRun;
    this.total = v.parse(Accounting, earlier);
  }

  get spending(): Spending[] {
    return [...this.#byModel.values()];
  }

  add({ provider, model, usage }: Spending, isEstimated = false): void {
    this.#parentRun?.add({ provider, model, usage }, isEstimated);
    if (isEstimated) this.total.estimated = true;
    const key = `${provider}/${model}`;
    const spent = combineUsage(noUsage(), usage, 1);
    if (spent.totalTokens === 0 && spent.cost.total === 0) return;
    addUsage(this.total, spent);
    this.#byModel.set(key, {
      provider,
      model,
      usage: combineUsage(this.#byModel.get(key)?.usage ?? noUsage(), spent, 1),
    });
  }

  /** Says which cap has been reached, if any. */
  exhausted(turns: number, { maxTurns, maxTokens, maxCostUsd }: Budget = {}): string | undefined {
    if (maxTurns && turns >= maxTurns) return `${maxTurns} turns (budget.maxTurns)`;
    if (maxTokens && tokensOf(this.total) >= maxTokens) return `${maxTokens} tokens (budget.maxTokens)`;
    if (maxCostUsd && this.total.cost >= maxCostUsd) return `$${maxCostUsd} (budget.maxCostUsd)`;
    return undefined;
  }
}
