import type { Worker } from "../../system/pool/worker.ts";

export type Attribution = "atFault" | "notAtFault" | "unknown";

/** The facts about an attempt that decide whether it caused its worker's crash. */
export interface ActiveAttempt {
  runId: string;
  worker: Worker;
  isShared: boolean;
  /** The IDs of its running calls to extensions' tools. Pi's built-in tools do not crash a worker. */
  readonly extensionCalls: Set<string>;
}

/** Every attempt that has started and not yet closed. */
export const activeAttempts = new Set<ActiveAttempt>();
/** By dead worker or process, the run at fault. It is decided once, before any of the affected attempts has closed. */
const culprits = new WeakMap<object, string | undefined>();

/** Says whether an attempt caused the crash. Call it when the attempt's worker has died. */
export function attributeCrash({ runId, worker, isShared }: ActiveAttempt): Attribution {
  const { unit, runId: named } = worker.loss ?? { unit: worker };
  if (unit === worker && !isShared) return "atFault";
  if (!culprits.has(unit)) {
    const present = [...activeAttempts].filter((other) => other.worker === unit || other.worker.process === unit);
    const suspects = present.filter(({ extensionCalls }) => extensionCalls.size > 0);
    culprits.set(unit, named ?? (suspects.length === 1 ? suspects[0]?.runId : undefined));
  }
  const atFault = culprits.get(unit);
  if (atFault === undefined) return "unknown";
  return atFault === runId ? "atFault" : "notAtFault";
}
