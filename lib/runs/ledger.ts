import { noUsage } from "../../protocol/pi.ts";
import type { Budget } from "../shapes/options.ts";
import type { Accounting, Spending } from "../shapes/record.ts";
import { TOKEN_KINDS, tokensOf } from "../shapes/record.ts";
import { combineUsage } from "../shapes/usage.ts";

/** What a run has spent over all its attempts. It is kept on the main thread, where no crash can lose it. */
export class Ledger {
  readonly total: Accounting = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: 0 };
  turns = 0;
  readonly #byModel = new Map<string, Spending>();

  get spending(): Spending[] {
    return [...this.#byModel.values()];
  }

  add({ provider, model, usage }: Spending, isEstimated = false): void {
    if (isEstimated) this.total.estimated = true;
    const key = `${provider}/${model}`;
    const spent = combineUsage(noUsage(), usage, 1);
    if (spent.totalTokens === 0 && spent.cost.total === 0) return;
    for (const kind of TOKEN_KINDS) this.total[kind] += spent[kind];
    this.total.cost += spent.cost.total;
    this.#byModel.set(key, {
      provider,
      model,
      usage: combineUsage(this.#byModel.get(key)?.usage ?? noUsage(), spent, 1),
    });
  }

  /** Says which cap has been reached, if any. */
  exhausted({ maxTurns, maxTokens, maxCostUsd }: Budget = {}): string | undefined {
    if (maxTurns && this.turns >= maxTurns) return `${maxTurns} turns (budget.maxTurns)`;
    if (maxTokens && tokensOf(this.total) >= maxTokens) return `${maxTokens} tokens (budget.maxTokens)`;
    if (maxCostUsd && this.total.cost >= maxCostUsd) return `$${maxCostUsd} (budget.maxCostUsd)`;
    return undefined;
  }
}
