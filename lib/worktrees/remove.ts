import { existsSync } from "node:fs";
import type { Checkout } from "../domain/changes/worktree.ts";
import type { RunRecord } from "../domain/record.ts";
import { sharedGit } from "../git/git.ts";
import { adminDirectoryAt, linkedDirectory } from "../git/layout.ts";
import { ignore } from "../shared/errors.ts";
import { runFileTask } from "./ignored/client.ts";
import { privateRef, startRef } from "./save/publish.ts";
import { hasPassedOn } from "./slot.ts";

/** Removes the worktree's directory and repository, whatever is in them. It follows no symbolic links. */
export async function removeWorktree(checkout: Checkout): Promise<void> {
  const own = (await hasPassedOn(checkout)) ? [] : [checkout.path, adminDirectoryAt(checkout.path)];
  // The helper process can also remove read-only directories, and does not pause Pi.
  for (const path of [...own, linkedDirectory(checkout)].filter(existsSync)) await runFileTask("removeTree", path);
}

/** Deletes a branch that has been reported to the user. Git refuses if the user has it checked out. */
export async function deleteSavedBranch(checkout: Checkout, { unlessMoved = false } = {}): Promise<void> {
  const git = sharedGit(checkout);
  const tip = existsSync(checkout.commonDir) && (await git.resolve(`refs/heads/${checkout.branch}`));
  if (tip && unlessMoved && tip !== branchTip(checkout)) return;
  if (tip) await git.run(["branch", "--delete", "--force", checkout.branch]);
}

/** The commit that the branch pointed to when the run's work was saved. */
export function branchTip({ saved, published }: Checkout): string | undefined {
  return published ?? saved;
}

export async function deleteUnusedBranch(checkout: Checkout): Promise<void> {
  if (!existsSync(checkout.commonDir)) return;
  await sharedGit(checkout).updateRefs([
    [`refs/heads/${checkout.branch}`, undefined],
    [privateRef(checkout), undefined],
    [startRef(checkout), undefined],
  ]);
}

/** Deletes all that keeps a run's work in the user's repositories. A branch with new commits is kept. */
export async function deleteSavedWork(record: RunRecord): Promise<void> {
  const { discarded, appliedTo = [], checkout = discarded?.checkout } = record;
  if (!checkout) return;
  if (checkout.phase !== "removed") await removeWorktree(checkout);
  if (!checkout.saved) await deleteUnusedBranch(checkout);
  await deleteSavedBranch(checkout, { unlessMoved: true }).catch(ignore);
  // Format 1 kept the commits of an apply under a ref of the run's.
  const refs = [
    privateRef(checkout),
    startRef(checkout),
    privateRef(checkout, "unsquashed"),
    privateRef(checkout, "applied"),
    privateRef(checkout, "discarded"),
  ];
  const appliedIn = appliedTo.flatMap((place) => (place.kind === "written" ? [place.commonDir] : []));
  for (const commonDir of new Set([checkout.commonDir, ...appliedIn]))
    if (existsSync(commonDir)) await sharedGit({ commonDir }).updateRefs(refs.map((ref) => [ref, undefined]));
}
