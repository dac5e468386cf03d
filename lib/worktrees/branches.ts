// Deletes, counts and restores runs' branches in the user's repositories, with a few git commands for any number.

import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../domain/changes/worktree.ts";
import { type Git, sharedGit } from "../git/git.ts";
import { unlessMissing } from "../shared/errors.ts";
import { branchRef, privateRef, startRef } from "./refs.ts";

/** The refs of this many runs fit in the command line of any system. */
const BRANCHES_AT_ONCE = 100;

interface DeleteOptions {
  /** Keeps a branch to which the user has added commits. */
  unlessMoved?: boolean;
}

/**
 * Deletes branches that have been reported to the user. Resolves to the error for each that could not be deleted, such
 * as one that the user has checked out.
 */
export async function deleteSavedBranches(
  worktrees: Worktree[],
  options: DeleteOptions = {},
): Promise<Map<Worktree, unknown>> {
  const refusals = new Map<Worktree, unknown>();
  const deleteGroup = async (git: Git, group: Worktree[]): Promise<void> => {
    try {
      await deleteTogether(git, group, options);
    } catch (error) {
      // The error does not say which branch it is about, so each is tried alone.
      for (const worktree of group) {
        if (group.length === 1) refusals.set(worktree, error);
        else await deleteGroup(git, [worktree]);
      }
    }
  };
  for (const [commonDir, inRepository] of byRepository(worktrees)) {
    if (!existsSync(commonDir)) continue;
    for (let at = 0; at < inRepository.length; at += BRANCHES_AT_ONCE)
      await deleteGroup(sharedGit({ commonDir }), inRepository.slice(at, at + BRANCHES_AT_ONCE));
  }
  return refusals;
}

/** Deletes all the refs of a run that saved no changes. The user was never told of its branch. */
export async function deleteUnusedBranch(worktree: Worktree): Promise<void> {
  if (!existsSync(worktree.commonDir)) return;
  const refs = [branchRef(worktree), privateRef(worktree), startRef(worktree)];
  await sharedGit(worktree).updateRefs(refs.map((ref) => [ref, undefined]));
}

/**
 * Unlocks the refs of a run that has ended, in case a git command was killed while it wrote them. A lock on all the refs,
 * such as `packed-refs.lock`, stays: one of the user's commands may hold it, and git's error says what to do.
 */
export async function removeStaleLocks(worktree: Worktree): Promise<void> {
  const refs = [branchRef(worktree), privateRef(worktree), privateRef(worktree, "unsquashed"), startRef(worktree)];
  // With reftable, `refs/heads` is not a folder.
  for (const ref of refs) await rm(join(worktree.commonDir, `${ref}.lock`), { force: true }).catch(unlessMissing);
}

/** The commit that the branch pointed to when the run's work was saved. */
export function branchTip({ saved, published }: Worktree): string | undefined {
  return published ?? saved;
}

/** How many of the runs' branches still exist. */
export async function countBranches(worktrees: Worktree[]): Promise<number> {
  let count = 0;
  for (const [commonDir, inRepository] of byRepository(worktrees)) {
    if (!existsSync(commonDir)) continue;
    const tips = await sharedGit({ commonDir }).resolveAll(inRepository.map(branchRef));
    count += tips.filter(Boolean).length;
  }
  return count;
}

/** Makes each run's branch again if it has been deleted, at `tip` or else where the run left it. */
export async function restoreBranches(worktrees: (Worktree & { tip?: string })[]): Promise<void> {
  for (const [commonDir, inRepository] of byRepository(worktrees)) {
    const git = sharedGit({ commonDir });
    const wanted = inRepository.map((worktree): [ref: string, commit: string] => [
      branchRef(worktree),
      `${worktree.tip ?? branchTip(worktree)}`,
    ]);
    const names = wanted.flatMap(([ref, commit]) => [ref, `${commit}^{commit}`]);
    const objects = await git.resolveAll(names);
    const existing = new Set(names.filter((_, at) => objects[at]));
    await git.updateRefs(wanted.filter(([ref, commit]) => !existing.has(ref) && existing.has(`${commit}^{commit}`)));
  }
}

async function deleteTogether(git: Git, worktrees: Worktree[], { unlessMoved }: DeleteOptions): Promise<void> {
  const refs = worktrees.flatMap((worktree) => [branchRef(worktree), privateRef(worktree)]);
  const listed = await git.run(["for-each-ref", "--format=%(refname) %(objectname)", ...refs]);
  const tips = new Map([...listed.matchAll(/^(\S+) (\w+)$/gm)].map(([, ref, commit]) => [ref, commit]));
  const deletable = worktrees.filter((worktree) => {
    const tip = tips.get(branchRef(worktree));
    const hasMoved = tip !== branchTip(worktree);
    return tip !== undefined && !(unlessMoved && hasMoved);
  });
  if (deletable.length === 0) return;
  // A run of format 1 may have no private ref yet, and its commits must outlive the branch.
  const isHeldOnlyByBranch = (worktree: Worktree): boolean =>
    tips.get(branchRef(worktree)) === worktree.saved && tips.get(privateRef(worktree)) !== worktree.saved;
  await git.updateRefs(deletable.filter(isHeldOnlyByBranch).map((worktree) => [privateRef(worktree), worktree.saved]));
  // Unlike `update-ref`, this refuses a branch that is checked out.
  await git.run(["branch", "--delete", "--force", ...deletable.map(({ branch }) => branch)]);
}

function byRepository<T extends Worktree>(worktrees: T[]): Map<string, T[]> {
  return Map.groupBy(worktrees, ({ commonDir }) => commonDir);
}
