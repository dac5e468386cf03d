// What a user can do with the changes of a settled run.
import { rm } from "node:fs/promises";
import { SubagentError } from "../../protocol/errors.ts";
import type { RunRecord } from "../runs/record.ts";
import { applyChanges } from "./apply.ts";
import { deleteSavedBranch, removeWorktree } from "./remove.ts";

export async function apply(record: RunRecord): Promise<RunRecord> {
  const { id, checkout, changes } = record;
  if (!checkout || !changes) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (changes.applied)
    throw new SubagentError(
      "WORKTREE_FAILED",
      `The changes of run ${id} have been applied already. They are still on ${changes.branch}.`,
    );
  await applyChanges(checkout, changes);
  return { ...record, changes: { ...changes, applied: true } };
}

/** Also removes a worktree that was kept. */
export async function discard(record: RunRecord): Promise<RunRecord> {
  const { id, checkout, changes } = record;
  if (!checkout) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (checkout.phase !== "removed") await removeWorktree(checkout);
  await deleteSavedBranch(checkout);
  if (changes) await rm(changes.patch, { force: true });
  return { ...record, checkout: undefined, worktree: undefined, changes: undefined };
}
