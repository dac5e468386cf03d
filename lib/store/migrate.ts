// Upgrades data from earlier releases as it is read, so that no other code has to handle old formats.

import type { Claim } from "../domain/batch.ts";
import { type RunRecord, type RunSummary, tokensOf } from "../domain/record.ts";
import { summaryOf } from "../domain/views.ts";

export function migrateRecord(record: RunRecord): RunRecord {
  const { state, error, cause, countedUntil, progress } = record;
  // Before `cause` existed, only the message said that a batch's cap had cut the run short.
  if (!cause && error?.message.startsWith("The batch reached its cost cap.")) return { ...record, cause: "costCap" };
  // Before `countedUntil` existed, a record did not say which turns it had counted. None may be counted twice.
  if (state === "running" && countedUntil === undefined && tokensOf(progress.accounting) > 0)
    return { ...record, countedUntil: Number.MAX_SAFE_INTEGER };
  return record;
}

/** The first release kept fewer fields in a summary. */
export function migrateSummary(summary: RunSummary, read: (id: string) => RunRecord | undefined): RunSummary {
  const record = summary.cost === undefined && read(summary.id);
  return record ? summaryOf(record) : summary;
}

/** The first release had no cap on tokens. */
export function migrateClaim(claim: Claim): Claim {
  return { ...claim, earlierTokens: claim.earlierTokens ?? 0 };
}
