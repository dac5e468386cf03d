import type { Amount } from "../../domain/batch.ts";
import { reportsBill } from "../../domain/caps.ts";
import type { ModelResponse, RequestSize } from "../../domain/parent.ts";
import { DEFAULT_CONCURRENCY } from "../../domain/tools.ts";
import { combineUsage, hasPrice, pricesFor } from "../../domain/usage.ts";
import { noUsage } from "../../shared/pi/sdk.ts";
import type { BatchSettings } from "../task.ts";

/** A request's size is an estimate, and dense text has more tokens than it suggests. */
const INPUT_MARGIN = 1.25;
/** Before a model's first response, its listed prices are all that we know, and they may be far too low. */
const UNPROVEN_MARGIN = 16;
/** Until a task has finished, each is expected to need this many requests like its latest. */
const REQUESTS_EXPECTED = 4;
/** That guess rests on output limits, which are seldom reached. Until bills bear it out, it takes no more than this. */
const HIGHEST_GUESS = 1 / DEFAULT_CONCURRENCY;

export type Limits = Pick<BatchSettings, "maxCostUsd" | "maxTokens" | "concurrency">;

/** Estimates what requests and tasks may cost, as shares of the cap from 0 to 1, and learns from each bill. */
export class CostEstimator {
  readonly limits: Limits;
  /** For each model, the highest bill so far for each power of two of the request's size. */
  readonly #highestBills = new Map<string, number[]>();
  /** For each model, the highest cost of a token in any one bill. */
  readonly #highestRates = new Map<string, number>();
  readonly #finished = { tasks: 0, spent: 0 };

  constructor({ maxCostUsd, maxTokens }: Limits) {
    this.limits = { maxCostUsd, maxTokens };
  }

  share({ cost, tokens }: Amount): number {
    const { maxCostUsd = Number.POSITIVE_INFINITY, maxTokens = Number.POSITIVE_INFINITY } = this.limits;
    return Math.max(cost / maxCostUsd, tokens / maxTokens);
  }

  /** The output limit at which the request fits its share of what is left, when `tasks` tasks run at once. */
  outputFor(size: RequestSize, left: number, tasks: number): number {
    const { maxCostUsd = Number.POSITIVE_INFINITY, maxTokens = Number.POSITIVE_INFINITY } = this.limits;
    const share = left / tasks / REQUESTS_EXPECTED;
    const input = this.#amountFor({ ...size, maxOutput: 0 });
    const tokenCost = this.#amountFor({ ...size, maxOutput: 1 }).cost - input.cost;
    const byCost = tokenCost > 0 ? (share * maxCostUsd - input.cost) / tokenCost : Number.POSITIVE_INFINITY;
    const fitting = Math.floor(Math.min(byCost, share * maxTokens - input.tokens));
    return Math.min(size.maxOutput, Math.max(size.leastOutput ?? size.maxOutput, fitting));
  }

  /** What to hold back while the request is in flight. */
  reserveFor(size: RequestSize): number {
    return (this.#highestBills.has(modelOf(size)) ? 1 : UNPROVEN_MARGIN) * this.mostFor(size);
  }

  /** The most that a request could cost at its model's prices, or the highest bill for one about as large or smaller. */
  mostFor(size: RequestSize): number {
    // Nothing is known of such a model's cost before its first bill, so that request goes alone.
    if (this.limits.maxCostUsd && isPricedByBills(size) && !this.#highestRates.has(modelOf(size))) return 1;
    const bills = this.#highestBills.get(modelOf(size))?.slice(0, magnitudeOf(size) + 2) ?? [];
    return Math.max(this.share(this.#amountFor(size)), ...bills.filter(Boolean));
  }

  /** What a task still needs, from what it has spent and the most that its latest request could cost. */
  needOf({ spent, latest }: { spent: number; latest: number }): number {
    const finished = this.#finished;
    const guess = Math.min(REQUESTS_EXPECTED * latest, Math.max(HIGHEST_GUESS, REQUESTS_EXPECTED * spent));
    return Math.max(latest, finished.tasks > 0 ? finished.spent / finished.tasks - spent : guess);
  }

  learnRequest(size: RequestSize, result: ModelResponse | undefined): void {
    const billed = amountOf(result?.message?.usage);
    if (billed.tokens === 0 || result?.fault) return;
    const bills = this.#highestBills.get(modelOf(size)) ?? [];
    bills[magnitudeOf(size)] = Math.max(bills[magnitudeOf(size)] ?? 0, this.share(billed));
    this.#highestBills.set(modelOf(size), bills);
    if (result?.isEstimated) return;
    const rate = billed.cost / billed.tokens;
    this.#highestRates.set(modelOf(size), Math.max(rate, this.#highestRates.get(modelOf(size)) ?? 0));
  }

  learnTask(spent: number): void {
    this.#finished.tasks++;
    this.#finished.spent += spent;
  }

  #amountFor(size: RequestSize): Amount {
    const input = size.input * INPUT_MARGIN;
    const tokens = input + size.maxOutput;
    if (isPricedByBills(size)) return { cost: tokens * (this.#highestRates.get(modelOf(size)) ?? 0), tokens };
    const prices = pricesFor(size);
    return { cost: (input * Math.max(prices.input, prices.cacheWrite) + size.maxOutput * prices.output) / 1e6, tokens };
  }
}

export function capReached(spent: Amount, { maxCostUsd, maxTokens }: Limits): "cost" | "token" | undefined {
  if (maxCostUsd && spent.cost >= maxCostUsd) return "cost";
  return maxTokens && spent.tokens >= maxTokens ? "token" : undefined;
}

/** What a request is taken to have cost if its bill never comes. */
export function likelyCostOf(size: RequestSize): Amount {
  return { cost: (size.input * pricesFor(size).input) / 1e6, tokens: size.input };
}

export function isUnanswered(result: ModelResponse | undefined, signal: AbortSignal): boolean {
  return !!result && !result.fault && signal.aborted && amountOf(result.message?.usage).tokens === 0;
}

/** Changes `total`, and returns it. */
export function add(total: Amount, { cost, tokens }: Amount, sign: 1 | -1 = 1): Amount {
  return Object.assign(total, { cost: total.cost + sign * cost, tokens: total.tokens + sign * tokens });
}

export function amountOf(usage = noUsage()): Amount {
  const { cost, totalTokens } = combineUsage(noUsage(), usage, 1);
  return { cost: cost.total, tokens: totalTokens };
}

function isPricedByBills({ model }: RequestSize): boolean {
  return reportsBill(model) && !hasPrice(model);
}

function modelOf({ model }: RequestSize): string {
  return `${model.provider}/${model.id}`;
}

function magnitudeOf({ input }: RequestSize): number {
  return Math.floor(Math.log2(input + 1));
}
