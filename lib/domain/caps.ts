// A cap in dollars works only for a model whose cost can be counted.

import type { Cap, PricedModel } from "./parent.ts";
import { hasPrice } from "./usage.ts";

/** Pi takes the cost of these models' responses from the provider's own bill. */
export function reportsBill({ provider, baseUrl }: PricedModel): boolean {
  return provider === "openrouter" || !!baseUrl?.includes("openrouter.ai");
}

export function isOnlyInDollars(caps: (Cap | undefined)[]): boolean {
  return caps.some((cap) => cap?.maxCostUsd) && !caps.some((cap) => cap?.maxTokens);
}

/** Says why these caps cannot limit the model, if so. A virtual model is judged later, by each model that it chooses. */
export function priceRefusal(model: PricedModel, caps: (Cap | undefined)[]): string | undefined {
  const isCounted = hasPrice(model) || reportsBill(model) || model.api === "pi-virtual";
  return isOnlyInDollars(caps) && !isCounted ? noPrice(model) : undefined;
}

export function noPrice({ provider, id }: PricedModel): string {
  const remedy = 'Add a cap in tokens (--max-tokens, or budget.maxTokens), or give the model a "cost" in models.json.';
  return `${provider}/${id} has no price, so a cap in dollars cannot work. ${remedy}`;
}
