import type { RunRecord } from "../../domain/record.ts";

/** The version of the store and of `status.json`. Raise it, with a migration, when an older release would misread. */
export const FORMAT = 2;

export interface StoredRun {
  record: RunRecord;
  /** The arguments of the launch. They are checked again before a retry. */
  request?: Record<string, unknown>;
  value?: unknown;
  /** Another program is still executing the run, so it is read from its folder each time, and never stored. */
  isExternal?: boolean;
}
