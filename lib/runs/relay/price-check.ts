// Keeps a model whose cost cannot be counted from running under a cap in dollars.

import { isOnlyInDollars, noPrice, priceRefusal } from "../../domain/caps.ts";
import type { Cap, ModelResponse, PricedModel } from "../../domain/parent.ts";
import { tokensOf } from "../../domain/record.ts";
import { hasPrice } from "../../domain/usage.ts";
import { Ended, endings } from "../../shared/endings.ts";
import type { Run } from "../run.ts";

/** For each cap, the models with no price that were expected to bring a bill, and answered without one. */
const unbilled = new WeakMap<Cap, Set<string>>();

export function checkPrice(model: PricedModel, run: Run): void {
  const caps = capsOver(run);
  const wasUnbilled = isOnlyInDollars(caps) && caps.some((cap) => unbilled.get(cap)?.has(nameOf(model)));
  const refusal = wasUnbilled ? noPrice(model) : priceRefusal(model, caps);
  if (refusal) throw new Ended(endings.unpriced(refusal));
}

/** A router's bill may be missing, and a virtual model that is called outside a turn chooses where we cannot see. */
export function noteBill(model: PricedModel, { message, fault, isEstimated }: ModelResponse, run: Run): void {
  const usage = message?.usage;
  if (!usage || fault || isEstimated || hasPrice(model) || tokensOf(usage) === 0) return;
  if (usage.cost?.total > 0 || usage.cost?.totalFromProvider) return;
  for (const cap of capsOver(run)) unbilled.set(cap, (unbilled.get(cap) ?? new Set<string>()).add(nameOf(model)));
}

/** The run's budget, those of the runs above it, and its batch's cap. */
function capsOver({ plan, parentRun, services }: Run): Cap[] {
  const above = parentRun ? capsOver(parentRun) : [];
  return [plan.settings.budget, services.limiter?.cap(), ...above].filter((cap) => cap !== undefined);
}

function nameOf({ provider, id }: PricedModel): string {
  return `${provider}/${id}`;
}
