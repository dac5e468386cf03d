import { noUsage } from "../../protocol/pi.ts";
import type { Budget } from "../shapes/options.ts";
import type { Accounting, Spending } from "../shapes/record.ts";
import { TOKEN_KINDS, tokensOf } from "../shapes/record.ts";

/** What a run has spent over all its attempts. It is kept on the main thread, where no crash can lose it. */
export class Ledger {
  readonly total: Accounting = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: 0 };
  turns = 0;
  readonly #byModel = new Map<string, Spending>();

  get spending(): Spending[] {
    return [...this.#byModel.values()];
  }

  add({ provider, model, usage }: Spending): void {
    const key = `${provider}/${model}`;
    const sum = this.#byModel.get(key)?.usage ?? noUsage();
    for (const kind of TOKEN_KINDS) {
      this.total[kind] += amount(usage[kind]);
      sum[kind] += amount(usage[kind]);
      sum.totalTokens += amount(usage[kind]);
      sum.cost[kind] += amount(usage.cost?.[kind]);
    }
    this.total.cost += amount(usage.cost?.total);
    sum.cost.total += amount(usage.cost?.total);
    if (sum.totalTokens > 0 || sum.cost.total > 0) this.#byModel.set(key, { provider, model, usage: sum });
  }

  /** Says which cap has been reached, if any. */
  exhausted({ maxTurns, maxTokens, maxCostUsd }: Budget = {}): string | undefined {
    if (maxTurns && this.turns >= maxTurns) return `${maxTurns} turns (budget.maxTurns)`;
    if (maxTokens && tokensOf(this.total) >= maxTokens) return `${maxTokens} tokens (budget.maxTokens)`;
    if (maxCostUsd && this.total.cost >= maxCostUsd) return `$${maxCostUsd} (budget.maxCostUsd)`;
    return undefined;
  }
}

/** Some providers leave fields out, and a model without prices can report a negative cost. */
function amount(reported: number | undefined): number {
  return reported !== undefined && reported > 0 ? reported : 0;
}
