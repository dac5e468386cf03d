import type { RunRecord } from "../domain/record.ts";

/** The version of the store and of `status.json`. Raise it, with a migration, when an older release would misread. */
export const FORMAT = 1;

export interface StoredRun {
  record: RunRecord;
  /** The arguments of the launch. They are checked again before a retry. */
  request?: Record<string, unknown>;
  value?: unknown;
  /** The pid of the pi-extensible-workflows process that is still executing the run. */
  foreignPid?: number;
}
