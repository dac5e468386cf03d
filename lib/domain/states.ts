// A run's states:  running → completed | failed | stopped.  The first cause wins.
// The only way back is a batch's, whose next sitting takes up a run that was cut short.
import type { Ending } from "../../protocol/outcome.ts";
import type { RunRecord } from "./record.ts";

/** Shared, since making an error for every abort is slow. */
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

/** The record after this ending. One that has already settled stays as it is. */
export function settled(record: RunRecord, ending: Ending): RunRecord {
  if (record.state !== "running") return record;
  const toolCalls = record.progress.toolCalls.map((call) =>
    call.state === "running" ? { ...call, state: "failed" as const } : call,
  );
  return {
    ...record,
    state: ending.state,
    finishedAt: Math.max(Date.now(), record.startedAt),
    progress: { ...record.progress, toolCalls, activity: undefined },
    error: ending.state === "failed" ? ending.error : undefined,
    cause: ending.state === "failed" ? ending.cause : undefined,
    partial: ending.state === "completed" ? undefined : record.partial,
  };
}

/** What a run that was cut short takes with it when it goes on. */
export function reopened({ finishedAt, error, cause, ...record }: RunRecord): RunRecord {
  const isApplied = record.changes?.applied && record.checkout?.phase === "removed";
  // The verify command or its surroundings have been mended since, so it gets new rounds.
  if (error?.code === "VERIFY_FAILED") record.verifyRoundsUsed = undefined;
  return { ...record, state: "running", ...(isApplied && { changes: undefined, checkout: undefined }) };
}
