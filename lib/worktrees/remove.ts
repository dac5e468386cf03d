import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import type { Checkout } from "../domain/checkout.ts";
import { ignore } from "../shared/errors.ts";
import { adminDirectory } from "./environment.ts";
import { sharedGit } from "./git.ts";
import { privateRef } from "./publish.ts";

/** Removes the worktree's directory, whatever is in it. Neither git nor the fallback follows symbolic links. */
export async function removeWorktree(checkout: Checkout): Promise<void> {
  // Git is faster, and works off Pi's thread, but it refuses a worktree that is damaged or half made.
  await sharedGit(checkout).run(["worktree", "remove", "--force", "--force", checkout.path]).catch(ignore);
  // On Windows a file stays locked for a moment after the command that held it has ended.
  for (const path of [checkout.path, adminDirectory(checkout)])
    await rm(path, { recursive: true, force: true, maxRetries: 5 });
}

/** Deletes a branch that has been reported to the user. Git refuses if the user has it checked out. */
export async function deleteSavedBranch(checkout: Checkout, { unlessMoved = false } = {}): Promise<void> {
  const git = sharedGit(checkout);
  const tip = existsSync(checkout.commonDir) && (await git.resolve(`refs/heads/${checkout.branch}`));
  if (tip && unlessMoved && tip !== branchTip(checkout)) return;
  if (tip) await git.run(["branch", "--delete", "--force", checkout.branch]);
  await deletePrivateRefs([checkout]);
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
  ]);
}

/** Deletes the checkouts' private refs. All the checkouts must belong to one repository. */
export async function deletePrivateRefs(checkouts: Checkout[]): Promise<void> {
  const [first] = checkouts;
  if (first && existsSync(first.commonDir))
    await sharedGit(first).updateRefs(checkouts.map((checkout) => [privateRef(checkout), undefined]));
}
