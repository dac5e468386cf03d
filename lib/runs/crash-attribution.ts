import type { Worker } from "../pool/worker.ts";

export type Attribution = "atFault" | "notAtFault" | "unknown";

/** An attempt, as far as the death of a worker is concerned. */
export interface ActiveAttempt {
  runId: string;
  worker: Worker;
  isShared: boolean;
  /** The calls of extensions' tools that it is inside. Pi's own tools do not take a worker down. */
  readonly extensionCalls: Set<string>;
}

/** Until their attempts have closed. */
export const activeAttempts = new Set<ActiveAttempt>();
/** For each loss, the one run that the evidence points to. It is decided once, while all who were there still are. */
const culprits = new WeakMap<object, string | undefined>();

/** Call it when the occupant's worker has died. */
export function attributeCrash({ runId, worker, isShared }: ActiveAttempt): Attribution {
  const { unit, runId: named } = worker.loss ?? { unit: worker };
  if (unit === worker && !isShared) return "atFault";
  if (!culprits.has(unit)) {
    const present = [...activeAttempts].filter((other) => other.worker === unit || other.worker.process === unit);
    const suspects = present.filter(({ extensionCalls }) => extensionCalls.size > 0);
    culprits.set(unit, named ?? (suspects.length === 1 ? suspects[0]?.runId : undefined));
  }
  const atFault = culprits.get(unit);
  return atFault === undefined ? "unknown" : atFault === runId ? "atFault" : "notAtFault";
}
