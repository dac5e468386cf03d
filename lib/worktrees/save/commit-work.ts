// Gathers a run's work into one commit. The agent may have committed, switched branches or stashed, and its repository is
// about to be deleted. So the commit has the staged files as its tree, and every tip of the agent's work as a parent.

import type { ReadyWorktree, Worktree } from "../../domain/changes/worktree.ts";
import { type Git, sharedGit } from "../../git/git.ts";
import { isLinked } from "../../git/layout.ts";
import { branchRef, privateRef, startRef } from "../refs.ts";
import { submodulesWithWork } from "./nested.ts";
import type { Staged } from "./stage.ts";
import { strayCommits } from "./strays.ts";

export interface CommittedWork {
  commit: string;
  /** What the changes are measured from. See `Staged`. */
  base: string;
  /** The paths that differ between the two. */
  files: string[];
  /** Submodules with work that no commit of this repository can hold. */
  unsavedSubmodules: string[];
  /** Whether the commit's history has work that the agent left away from its HEAD, and so is not in the files. */
  hasStrayCommits: boolean;
}

/** `git` is in the worktree. No commit is made if the agent has already committed exactly these files. */
export async function commitWork(
  git: Git,
  worktree: ReadyWorktree,
  staged: Staged,
  message: string,
): Promise<CommittedWork> {
  const { tree, base, changes } = staged;
  const [[agentsHead, agentsBranch, baseTree], usersBranch, strays, unsavedSubmodules] = await Promise.all([
    git.resolveAll(["HEAD", branchRef(worktree), `${base}^{tree}`]),
    branchInUsersRepository(worktree),
    strayCommits(git, worktree),
    submodulesWithWork(git, worktree, staged),
  ]);
  // A branch that is still where we put it has no work of its own.
  const movedBranches = [agentsBranch, usersBranch].filter(
    (tip) => tip !== worktree.head && tip !== worktree.published,
  );
  const parents = await independentCommits(git, [agentsHead, ...movedBranches, base, ...strays]);

  const hasStagedFiles = async (commit: string): Promise<boolean> =>
    tree === (commit === base ? baseTree : await git.resolve(`${commit}^{tree}`));
  const onlyParent = parents.length === 1 ? parents[0] : undefined;
  const isCommitted = onlyParent !== undefined && (await hasStagedFiles(onlyParent));
  return {
    commit: isCommitted ? onlyParent : await git.commit(tree, parents, message),
    base,
    files: changes.map(({ path }) => path),
    unsavedSubmodules,
    hasStrayCommits: strays.some((stray) => stray !== agentsHead && parents.includes(stray)),
  };
}

/** For a worktree whose directory no longer exists, finds what the user's repository has of the run's work. */
export async function findCommittedWork(worktree: ReadyWorktree): Promise<CommittedWork> {
  const git = sharedGit(worktree);
  const { base, saved = base } = worktree;
  const commit = (await firstExisting(git, refsThatMayHoldWork(worktree))) ?? saved;
  return { commit, base, files: await git.changedFiles(base, commit), unsavedSubmodules: [], hasStrayCommits: false };
}

/** The user may commit to the branch of a run that is being continued. Resolves to its tip, unless that is `saved`. */
async function branchInUsersRepository(worktree: Worktree): Promise<string | undefined> {
  if (!worktree.saved) return undefined;
  const tip = await sharedGit(worktree).resolve(branchRef(worktree));
  return tip === worktree.saved ? undefined : tip;
}

/** Drops each commit that is in the history of another. */
async function independentCommits(git: Git, candidates: (string | undefined)[]): Promise<string[]> {
  const commits = [...new Set(candidates)].filter((commit) => commit !== undefined);
  if (commits.length <= 1) return commits;
  return (await git.run(["merge-base", "--independent", ...commits])).split("\n");
}

/**
 * The one with the latest work comes first. A run's own repository goes with its directory, so for such a run these hold
 * only what an earlier try saved, or its start. A linked worktree committed straight to the user's repository.
 */
function refsThatMayHoldWork(worktree: ReadyWorktree): string[] {
  const { base, head = base } = worktree;
  const workedOnBranch = head === base && !worktree.sandbox;
  if (workedOnBranch) return [branchRef(worktree), privateRef(worktree), startRef(worktree)];
  if (isLinked(worktree)) return [`worktrees/${worktree.branch}/HEAD`, startRef(worktree)];
  return [privateRef(worktree), startRef(worktree)];
}

async function firstExisting(git: Git, refs: string[]): Promise<string | undefined> {
  for (const ref of refs) {
    const commit = await git.resolve(ref);
    if (commit) return commit;
  }
  return undefined;
}
