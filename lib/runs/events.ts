import type { EventEmitter } from "node:events";
import type { RunEvents } from "../domain/views.ts";

export type RunEmitter = EventEmitter<RunEvents>;

/** A listener that throws, as one does whose session has gone, must not disturb the run. */
export function tell(emit: () => void): void {
  try {
    emit();
  } catch {}
}
