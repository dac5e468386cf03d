// Upgrades data from earlier releases as it is read, so that no other code has to handle old formats.

import type { Claim } from "../domain/batch.ts";
import type { RunRecord, RunSummary } from "../domain/record.ts";
import { summaryOf } from "../domain/views.ts";

/** `read` gives another run's record. */
export function migrateRecord(stored: RunRecord, read: (id: string) => RunRecord | undefined): RunRecord {
  const { promptedSince, ...record } = stored as RunRecord & { promptedSince?: number };
  const { error, cause, parent, continues, checkout, changes, progress } = record;
  // Only the message said that a batch's cap had cut the run short.
  if (!cause && error?.message.startsWith("The batch reached its cost cap.")) record.cause = "costCap";
  if (promptedSince !== undefined) record.isSameTask = true;
  if (changes?.applied) record.appliedAs ??= checkout?.saved;
  // What the run above allowed was not stored, so the run is held to the tools that it is known to have had.
  const limits = [{ tools: ["!*", ...progress.state.tools], skills: [], extensions: [] }];
  if (parent) record.inherited ??= { from: parent, depth: 1, maxDepth: 1, limits };
  // A continuation with the earlier run's base started from that run's changes.
  if (continues && checkout?.base && !checkout.includes) {
    const { base, saved, includes = [] } = read(continues)?.checkout ?? {};
    const isIncluded = saved && base === checkout.base;
    record.checkout = { ...checkout, includes: isIncluded ? [{ id: continues, saved }, ...includes] : [] };
  }
  return record;
}

/** Earlier releases kept fewer fields in a summary. */
export function migrateSummary(summary: RunSummary, read: (id: string) => RunRecord | undefined): RunSummary {
  const record = (summary.cost === undefined || (summary.state === "failed" && !summary.reason)) && read(summary.id);
  return record ? summaryOf(record) : summary;
}

/** The first release had no cap on tokens, and marked a whole batch as pruned where a claim is marked now. */
export function migrateClaim(claim: Claim, wasPruned: () => boolean): Claim {
  return { ...claim, earlierTokens: claim.earlierTokens ?? 0, wasPruned: claim.wasPruned ?? wasPruned() };
}
