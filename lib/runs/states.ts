// A run's states:  running → completed | failed | stopped.  There is no way back, and the first cause wins.
import type { Failure } from "../../protocol/errors.ts";
import type { Outcome } from "../../protocol/messages.ts";
import type { RunRecord } from "./record.ts";

export type Ending = Outcome | { state: "stopped" };

export const STOPPED: Ending = { state: "stopped" };
export const CANCELLED: Ending = failed(
  "CANCELLED",
  "The call was cancelled while it waited for the run. Retry to start again.",
);
export const INTERRUPTED: Ending = failed(
  "INTERRUPTED",
  "The run was interrupted: the Pi that owned it ended first. Retry to start again.",
);

export function failed(code: Failure["code"], message: string): Outcome {
  return { state: "failed", error: { code, message } };
}

/** Shared, since making an error for every abort is slow. */
const ENDED = new Error("The attempt has ended.");

/** Holds the first ending that it is offered. Its signal aborts at that moment. */
export class FirstEnding<T extends Ending = Ending> {
  readonly #controller = new AbortController();
  readonly #decision = Promise.withResolvers<T>();
  readonly signal: AbortSignal = this.#controller.signal;
  readonly decided: Promise<T> = this.#decision.promise;

  get isDecided(): boolean {
    return this.signal.aborted;
  }

  offer(ending: T): void {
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
    partial: ending.state === "completed" ? undefined : record.partial,
  };
}
