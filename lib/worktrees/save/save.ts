// Saving turns the files in a worktree into a commit, a branch and a patch in the user's repository:
//
//   1. stage.ts        makes a tree of the files, without what the set-up added.
//   2. commit-work.ts  commits that tree on top of all that the agent committed, in the run's own repository.
//   3. fetch-back.ts   copies the new objects to the user's repository.
//   4. record-work.ts  has screen.ts check the commit, and writes the refs and the patch.
//
// Four commits are named throughout:
//
//   head ──── base ──── saved    under the run's private ref
//     └──── published            the run's branch
//
// `head` is the user's HEAD, `base` adds their uncommitted files, and `saved` adds the run's work. The user's "private
// files" are their uncommitted and their ignored ones. `published` is the work without them (publish.ts), except for
// uncommitted files that the run edited. If there are none, the branch points to `saved`. Nothing is pushed.
//
// Staging may add commits to `base`, so that `base..saved` shows only what the agent did: one with the user's versions of
// the ignored files that it edited, and one without the uncommitted files that vanished when it switched commits.
// The agent's history never has those commits, so each try starts again from `firstBase`.

import { existsSync } from "node:fs";
import { join } from "node:path";
import type { ReadyWorktree, Worktree } from "../../domain/changes/worktree.ts";
import { Git, sharedGit } from "../../git/git.ts";
import { isGone } from "../../git/layout.ts";
import { ignore } from "../../shared/errors.ts";
import { repairRepository } from "../create/own-repository.ts";
import { branchRef } from "../refs.ts";
import { type CommittedWork, commitWork, findCommittedWork } from "./commit-work.ts";
import { fetchBack } from "./fetch-back.ts";
import { linkedRefs } from "./linked.ts";
import { type RecordedWork, recordWork } from "./record-work.ts";
import { stageWork } from "./stage.ts";

export type SavedChanges = RecordedWork & Pick<CommittedWork, "unsavedSubmodules" | "hasStrayCommits">;

/** Saves all that the agent did. Call it once its commands have ended. */
export async function saveChanges(worktree: ReadyWorktree, folder: string, message: string): Promise<SavedChanges> {
  const { firstBase = worktree.base } = worktree;
  const hasDirectory = existsSync(worktree.path);
  const { base, commit, files, unsavedSubmodules, hasStrayCommits } = hasDirectory
    ? await commitAndFetch({ ...worktree, base: firstBase }, folder, message)
    : await findCommittedWork(worktree);
  const otherRefs = await linkedRefs(worktree);
  const recorded = await recordWork({ ...worktree, base, firstBase }, { commit, files, otherRefs }, folder);
  const hasBranch = recorded.changes && !recorded.changes.credentialIn;
  if (hasBranch) await showToParentRun(worktree, recorded.worktree.saved);
  const warnings = hasDirectory ? recorded.warnings : [deletedWarning(worktree), ...recorded.warnings];
  return { ...recorded, warnings, unsavedSubmodules, hasStrayCommits };
}

/** Without this, lost work would look like a run that changed nothing. */
function deletedWarning({ path }: Worktree): string {
  return `Its worktree, ${path}, was deleted before saving had finished. Any work that was only there is lost, so check the changes, and run the task again if some are missing.`;
}

async function commitAndFetch(worktree: ReadyWorktree, folder: string, message: string): Promise<CommittedWork> {
  const git = sharedGit(worktree).inside(worktree);
  await repairRepository(worktree);
  const staged = await stageWork(git, worktree, folder);
  const committed = await commitWork(git, worktree, staged, message);
  await fetchBack(git, [committed.commit]);
  return committed;
}

/** A parent run has a repository of its own too, where it may want to merge its child's branch. */
async function showToParentRun(worktree: Worktree, saved: string): Promise<void> {
  const { root, rootId, sandbox } = worktree;
  if (!rootId || (await isGone({ root, rootId }))) return;
  const parent = new Git(root).confinedTo(sandbox).writingTo(join(root, ".git"));
  // The parent may have ended meanwhile, or broken its repository. The work is safe in the user's.
  await parent.updateRefs([[branchRef(worktree), saved]]).catch(ignore);
}
