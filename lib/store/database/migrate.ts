// Upgrades data from earlier releases as it is read, so that no other code has to handle old formats.

import type { Claim } from "../../domain/batch.ts";
import { type Place, UNLOGGED, type Written } from "../../domain/changes/applied.ts";
import type { RunRecord, RunSummary } from "../../domain/record.ts";
import { summaryOf } from "../../domain/views.ts";

/** `read` gives another run's record. */
export function migrateRecord(stored: RunRecord, read: (id: string) => RunRecord | undefined): RunRecord {
  const { promptedSince, ...record } = migrateApplies(stored) as RunRecord & { promptedSince?: number };
  const { error, cause, parent, continues, checkout: worktree, progress } = record;
  // Both of a batch's caps were once stored as `costCap`.
  if (error && (!cause || cause === "costCap")) record.cause = causeFromMessage(error) ?? cause;
  if (promptedSince !== undefined) record.isSameTask = true;
  // What the run above allowed was not stored, so the run is held to the tools that it is known to have had.
  const limits = [{ tools: ["!*", ...progress.state.tools], skills: [], extensions: [] }];
  if (parent) record.inherited ??= { from: parent, depth: 1, maxDepth: 1, limits };
  // A continuation with the earlier run's base started from that run's changes.
  if (continues && worktree?.base && !worktree.includes) {
    const { base, saved, includes = [] } = read(continues)?.checkout ?? {};
    const isIncluded = saved && base === worktree.base;
    record.checkout = { ...worktree, includes: isIncluded ? [{ id: continues, saved }, ...includes] : [] };
  }
  return record;
}

/** For an error that was written down without its cause: in an old record, or in a line of a batch's results. */
export function causeFromMessage({ message }: { message: string }): string | undefined {
  if (message.startsWith("The batch reached its cost cap.")) return "costCap";
  if (message.startsWith("The batch reached its token cap.")) return "tokenCap";
  if (message.startsWith("The run changed files outside its scope,")) return "scope";
  return undefined;
}

/** How format 1 recorded one apply. */
export type OldApplied = Pick<Written, "root" | "commonDir" | "from" | "to" | "position" | "partOf" | "isElsewhere"> & {
  at: number;
};

type OldRecord = Partial<RunRecord> & { applied?: OldApplied; appliedAs?: string; committedAs?: string };

/** Format 1 had four fields for what `appliedTo` lists. */
export function migrateApplies<Stored extends object>(stored: Stored): Stored {
  const { applied, appliedAs, committedAs, ...record } = stored as OldRecord;
  if (record.appliedTo) return stored;
  const { changes, checkout: worktree } = record.discarded ?? record;
  const saved = appliedAs ?? (changes?.applied ? worktree?.saved : undefined);
  const appliedTo: Place[] = [];
  if (committedAs && worktree?.saved) appliedTo.push({ kind: "committed", saved: worktree.saved, commit: committedAs });
  if (saved && applied) appliedTo.push(migrateApplied(applied, saved));
  else if (saved) {
    // The earliest releases recorded only that it was applied, so an undo reverses the run's own changes.
    const { root = "", commonDir = "", base = saved } = worktree ?? {};
    appliedTo.push({ kind: "written", root, commonDir, saved, from: base, to: saved, entry: UNLOGGED, position: 0 });
  }
  return appliedTo.length > 0 ? ({ ...record, appliedTo } as Stored) : stored;
}

/** Such an apply has no entry in the log. The ID that it gets here sorts before those that do. */
export function migrateApplied({ at, ...applied }: OldApplied, saved: string): Written {
  return { kind: "written", ...applied, saved, entry: `${UNLOGGED}-${at}` };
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
