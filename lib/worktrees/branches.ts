import { existsSync } from "node:fs";
import type { Worktree } from "../domain/changes/worktree.ts";
import { sharedGit } from "../git/git.ts";
import { branchTip, deleteSavedBranch } from "./remove.ts";
import { privateRef } from "./save/publish.ts";

/** This many branch names fit in the command line of any system. */
const BRANCHES_AT_ONCE = 100;

/** Does `deleteSavedBranch` for many checkouts in a few commands. Resolves to the error for each that failed. */
export async function deleteSavedBranches(
  checkouts: Worktree[],
  { unlessMoved = false } = {},
): Promise<Map<Worktree, unknown>> {
  const refusals = new Map<Worktree, unknown>();
  const oneByOne = async (some: Worktree[]): Promise<void> => {
    for (const one of some) await deleteSavedBranch(one, { unlessMoved }).catch((error) => refusals.set(one, error));
  };
  for (const [commonDir, inRepository] of Map.groupBy(checkouts, ({ commonDir }) => commonDir)) {
    for (let at = 0; at < inRepository.length && existsSync(commonDir); at += BRANCHES_AT_ONCE) {
      const some = inRepository.slice(at, at + BRANCHES_AT_ONCE);
      await deleteTogether(some, unlessMoved).catch(() => oneByOne(some));
    }
  }
  return refusals;
}

async function deleteTogether(checkouts: Worktree[], unlessMoved: boolean): Promise<void> {
  const git = sharedGit(checkouts[0] as Worktree);
  const refs = checkouts.map(({ branch }) => `refs/heads/${branch}`);
  const listed = await git.run(["for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", ...refs]);
  const tips = new Map(listed.split("\n").map((line) => line.split(" ") as [string, string]));
  const hasMoved = (worktree: Worktree): boolean =>
    tips.has(worktree.branch) && tips.get(worktree.branch) !== branchTip(worktree);
  const deletable = checkouts.filter((worktree) => !(unlessMoved && hasMoved(worktree)));
  const branches = deletable.map(({ branch }) => branch).filter((branch) => tips.has(branch));
  // A run of format 1 may have no private ref yet, and its commits must outlive the branch.
  const held = deletable.filter(({ branch, saved }) => saved && tips.get(branch) === saved);
  await git.updateRefs(held.map((worktree) => [privateRef(worktree), worktree.saved]));
  if (branches.length > 0) await git.run(["branch", "--delete", "--force", ...branches]);
}

/** How many of the runs' branches still exist. */
export async function countBranches(checkouts: Worktree[]): Promise<number> {
  let count = 0;
  for (const [commonDir, inRepository] of Map.groupBy(checkouts, ({ commonDir }) => commonDir)) {
    const refs = inRepository.map(({ branch }) => `refs/heads/${branch}`);
    if (existsSync(commonDir)) count += (await sharedGit({ commonDir }).resolveAll(refs)).filter(Boolean).length;
  }
  return count;
}

/** Makes each run's branch again if it has been deleted, at `tip` or else where the run left it. */
export async function restoreBranches(checkouts: (Worktree & { tip?: string })[]): Promise<void> {
  for (const [commonDir, inRepository] of Map.groupBy(checkouts, ({ commonDir }) => commonDir)) {
    const git = sharedGit({ commonDir });
    const refs = inRepository.map((worktree): [string, string] => [
      `refs/heads/${worktree.branch}`,
      `${worktree.tip ?? branchTip(worktree)}`,
    ]);
    const found = await git.resolveAll(refs.flatMap(([ref, commit]) => [ref, `${commit}^{commit}`]));
    await git.updateRefs(refs.filter((_, at) => !found[2 * at] && found[2 * at + 1]));
  }
}
