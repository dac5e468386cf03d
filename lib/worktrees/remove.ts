import { existsSync } from "node:fs";
import type { Worktree } from "../domain/changes/worktree.ts";
import type { RunRecord } from "../domain/record.ts";
import { sharedGit } from "../git/git.ts";
import { adminDirectoryAt, linkedDirectory } from "../git/layout.ts";
import { deleteSavedBranches, deleteUnusedBranch } from "./branches.ts";
import { runFileTask } from "./ignored/client.ts";
import { privateRef, startRef } from "./refs.ts";
import { hasPassedOn } from "./slot.ts";

/** Removes the worktree's directory and repository, whatever is in them. It follows no symbolic links. */
export async function removeWorktree(worktree: Worktree): Promise<void> {
  const own = (await hasPassedOn(worktree)) ? [] : [worktree.path, adminDirectoryAt(worktree.path)];
  // The helper process can also remove read-only directories, and does not pause Pi.
  for (const path of [...own, linkedDirectory(worktree)].filter(existsSync)) await runFileTask("removeTree", path);
}

/** Deletes all that keeps a run's work in the user's repositories. A branch stays if it has new commits or is checked out. */
export async function deleteSavedWork(record: RunRecord): Promise<void> {
  const worktree = record.checkout ?? record.discarded?.checkout;
  if (!worktree) return;
  if (worktree.phase !== "removed") await removeWorktree(worktree);
  if (!worktree.saved) await deleteUnusedBranch(worktree);
  await deleteSavedBranches([worktree], { unlessMoved: true });
  const refs = [
    privateRef(worktree),
    startRef(worktree),
    privateRef(worktree, "unsquashed"),
    // Format 1 kept the commits of an apply here, in each repository that it was applied in.
    privateRef(worktree, "applied"),
    privateRef(worktree, "discarded"),
  ];
  const appliedIn = (record.appliedTo ?? []).flatMap((place) => (place.kind === "written" ? [place.commonDir] : []));
  for (const commonDir of new Set([worktree.commonDir, ...appliedIn]))
    if (existsSync(commonDir)) await sharedGit({ commonDir }).updateRefs(refs.map((ref) => [ref, undefined]));
}
