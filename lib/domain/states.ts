// A run's states:  running → completed | failed | stopped.  The first ending wins.
// A run returns to running only when a later invocation of its batch resumes it.

import type { Ending } from "../../protocol/outcome.ts";
import { isProviderDown } from "../shared/endings.ts";
import { isInOwnCheckout } from "./changes/applied.ts";
import type { RunRecord } from "./record.ts";

/** One shared abort reason, because creating an error for every abort is slow. */
const ENDED = new Error("The attempt has ended.");

/** Holds the first ending that it is offered. Its signal aborts at that moment. */
export class FirstEnding {
  readonly #controller = new AbortController();
  readonly #decision = Promise.withResolvers<Ending>();
  readonly signal: AbortSignal = this.#controller.signal;
  readonly decided: Promise<Ending> = this.#decision.promise;

  get isDecided(): boolean {
    return this.signal.aborted;
  }

  offer(ending: Ending): void {
    this.#decision.resolve(ending);
    this.#controller.abort(ENDED);
  }
}

/** Returns the record with this ending applied. A record that has already settled is returned unchanged. */
export function settled(record: RunRecord, ending: Ending): RunRecord {
  if (record.state !== "running") return record;
  const toolCalls = record.progress.toolCalls.map((call) =>
    call.state === "running" ? { ...call, state: "failed" as const } : call,
  );
  return {
    ...record,
    state: ending.state,
    finishedAt: Math.max(Date.now(), record.startedAt),
    progress: { ...record.progress, toolCalls, activity: undefined, lastToolCall: undefined },
    error: ending.state === "failed" ? ending.error : undefined,
    cause: ending.state === "failed" ? ending.cause : undefined,
    partial: ending.state === "completed" ? undefined : record.partial,
  };
}

/** Returns the record of an unfinished run, reset so that the run can resume. */
export function reopened({ finishedAt, error, cause, ...record }: RunRecord): RunRecord {
  const isApplied = isInOwnCheckout(record) && record.checkout?.phase === "removed";
  // The user may have fixed the verify command or its environment, so the run gets all its rounds again.
  if (error?.code === "VERIFY_FAILED") record.verifyRoundsUsed = undefined;
  return { ...record, state: "running", ...(isApplied && { changes: undefined, checkout: undefined }) };
}

/** Whether something outside the run ended it. Such a run has not failed by its own fault, and can go on as it is. */
export function wasCutShort({ state, error, cause }: Pick<RunRecord, "state" | "error" | "cause">): boolean {
  const wasHalted = isProviderDown(cause) || ["baseline", "costCap", "tokenCap", "machine"].includes(cause ?? "");
  return state === "running" || state === "stopped" || error?.code === "INTERRUPTED" || wasHalted;
}
