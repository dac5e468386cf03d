import type { Api, Model } from "@earendil-works/pi-ai";
import type { Run } from "../run.ts";

/**
 * Gives the run's model the address that the registry has for it now. The registry supplies its current key with each
 * request, so after `models.json` is read again, the address from the plan would get another server's key.
 */
export function atCurrentAddress(model: Model<Api>, { modelChoice, plan, services }: Run): Model<Api> {
  const chosen = modelChoice.model;
  const isChosen = model.provider === chosen.provider && model.id === chosen.id && model.baseUrl === chosen.baseUrl;
  if (!isChosen || (plan.hasOwnAddress && chosen === plan.session.model)) return model;
  const current = services.models.find(model.provider, model.id);
  return current && current.baseUrl !== model.baseUrl ? current : model;
}
