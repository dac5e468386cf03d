import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import type { Job } from "../../protocol/job.ts";

/** Pi builds its list of all models anew for each query, which would be a tenth of a batch's time on the main thread. */
const KEPT_MS = 1000;

const recent = new WeakMap<ModelRegistry, { at: number; others: Job["catalog"] }>();

/** The models of every type that the parent can use. */
export function catalogOf(models: ModelRegistry): Job["catalog"] {
  let known = recent.get(models);
  if (!known || performance.now() - known.at > KEPT_MS) {
    const all = [...models.getModelsOfType("classifier"), ...models.getModelsOfType("image")];
    const providers = [...Map.groupBy(all, ({ provider }) => provider)];
    const usable = providers.filter(([provider]) => models.getProviderAuthStatus(provider).configured);
    known = { at: performance.now(), others: usable.flatMap(([, itsModels]) => itsModels) };
    recent.set(models, known);
  }
  return [...models.getAvailable(), ...known.others];
}
