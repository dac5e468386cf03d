// `apply --delete-branches`. The runs' commits stay under their private refs, for `undo`.

import { messageOf } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";
import { deleteSavedBranches } from "../../worktrees/branches.ts";
import { findRecords, includedRunsOf, repairsAndReplacedOf } from "./related-runs.ts";
import type { Resolved } from "./resolution.ts";

/**
 * Deletes the branches of the runs that have nothing left to apply, and of the runs that go with those. A branch with
 * new commits stays. Resolves to why each that stays does, by the `id` of its resolution.
 */
export async function deleteMergedBranches(all: Resolved[], store: RunStore): Promise<Map<string, string>> {
  const finished = all.filter(hasNothingLeft);
  const current = await findRecords([...new Set(finished.flatMap(({ record }) => record?.id ?? []))], store);
  const merged = [...current, ...(await includedRunsOf(current, store))];
  const removedWorktrees = [...merged, ...(await repairsAndReplacedOf(merged, store))].flatMap(
    ({ checkout: worktree }) => (worktree?.phase === "removed" ? [worktree] : []),
  );
  const refusals = await deleteSavedBranches(removedWorktrees, { unlessMoved: true });

  const errors = new Map([...refusals].map(([{ branch }, error]) => [branch, messageOf(error)]));
  const kept = new Map<string, string>();
  for (const { id, record } of finished) {
    const error = record?.checkout && errors.get(record.checkout.branch);
    if (error) kept.set(id, error);
  }
  return kept;
}

function hasNothingLeft({ outcome, record }: Resolved): boolean {
  const hadNoChanges = outcome === "unchanged" && record?.state === "completed";
  return outcome === "applied" || outcome === "already" || hadNoChanges;
}
