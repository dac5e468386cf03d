// Usage arithmetic, and cost estimates for requests whose usage the provider has not reported.

import type { AssistantMessage, Usage } from "@earendil-works/pi-ai";
import { noUsage } from "../shared/pi/sdk.ts";
import type { RequestSize } from "./parent.ts";
import { type Accounting, type RunStatus, type Spending, TOKEN_KINDS, tokensOf } from "./record.ts";

const BYTES_PER_TOKEN = 4;
/** An image is billed by its area, not by the length of its encoding. */
const IMAGE = "x".repeat(1600 * BYTES_PER_TOKEN);

/** Estimates the tokens in a conversation or response, ignoring the fields that Pi does not send. */
export function estimateTokens(value: unknown): number {
  const sent = JSON.stringify(value, (key, part) => {
    if (key === "details" || key === "usage") return undefined;
    return part?.type === "image" ? IMAGE : part;
  });
  return Math.ceil(Buffer.byteLength(sent ?? "") / BYTES_PER_TOKEN);
}

/** Returns prices in dollars per million tokens. Some models charge more for a long request. */
export function pricesFor({ model, input }: RequestSize): Record<"input" | "output" | "cacheWrite", number> {
  const tiers = (model.cost?.tiers ?? []).toSorted((a, b) => a.inputTokensAbove - b.inputTokensAbove);
  const rates = tiers.findLast(({ inputTokensAbove }) => input > inputTokensAbove) ?? model.cost;
  const price = (given = 0): number => Math.max(0, given);
  return { input: price(rates?.input), output: price(rates?.output), cacheWrite: price(rates?.cacheWrite) };
}

export function hasPrice(model: RequestSize["model"]): boolean {
  return Object.values(pricesFor({ model, input: 0, maxOutput: 0 })).some(Boolean);
}

/** Estimates missing usage. Some providers report input tokens at the start, but most report only at the end. */
export function estimateUsage(
  { usage, content }: Pick<AssistantMessage, "usage" | "content">,
  size: RequestSize,
): Usage {
  const prices = pricesFor(size);
  const input = usage.input + usage.cacheRead + usage.cacheWrite > 0 ? 0 : size.input;
  const output = content.length > 0 ? Math.max(0, estimateTokens(content) - usage.output) : 0;
  const added = { input: (input * prices.input) / 1e6, output: (output * prices.output) / 1e6 };
  return {
    ...usage,
    input: usage.input + input,
    output: usage.output + output,
    totalTokens: usage.totalTokens + input + output,
    cost: {
      ...usage.cost,
      input: usage.cost.input + added.input,
      output: usage.cost.output + added.output,
      total: usage.cost.total + added.input + added.output,
    },
  };
}

/** Adds or subtracts usage, clamping at zero. Providers and tools may leave any field out. */
export function combineUsage(a: Usage, b: Usage, sign: 1 | -1): Usage {
  const sum = noUsage();
  const combine = (first = 0, second = 0): number => Math.max(0, first + sign * second) || 0;
  for (const kind of TOKEN_KINDS) {
    sum[kind] = combine(a[kind], b[kind]);
    sum.cost[kind] = combine(a.cost?.[kind], b.cost?.[kind]);
  }
  sum.cost.total = combine(a.cost?.total, b.cost?.total);
  return { ...sum, totalTokens: tokensOf(sum) };
}

export function addUsage(total: Accounting, usage: Usage): void {
  const spent = combineUsage(noUsage(), usage, 1);
  for (const kind of TOKEN_KINDS) total[kind] += spent[kind];
  total.cost += spent.cost.total;
}

/** A stored run's usage as one entry. The store has only its total, and not the share of each model. */
export function spendingOf({ progress: { accounting, state } }: Pick<RunStatus, "progress">): Spending[] {
  const { cost, estimated, ...tokens } = accounting;
  const usage = { ...tokens, totalTokens: tokensOf(accounting), cost: { ...noUsage().cost, total: cost } };
  return state.model && (usage.totalTokens > 0 || cost > 0)
    ? [{ provider: state.model.provider, model: state.model.model, usage }]
    : [];
}
