// Works out which files are the agent's work. It stages them in a copy of the index, so the agent's own stays as it is.

import type { ReadyWorktree } from "../../domain/changes/worktree.ts";
import type { Difference, Git } from "../../git/git.ts";
import { FATAL_EXIT_CODE } from "../../git/git.ts";
import { addAll, gitStatus, withIndexCopy } from "../../git/snapshot.ts";
import { SNAPSHOT_SUBJECT } from "../own-commits.ts";
import { stageCaseRenames } from "./case-renames.ts";
import { flattenRepositories, newSubmodules } from "./nested.ts";
import { treeWithChanges } from "./publish.ts";
import { withoutSetUp } from "./undo-set-up.ts";
import { addWrittenFiles, baseWithOriginals } from "./written-files.ts";

export interface Staged {
  tree: string;
  /** What the changes are measured from: the run's base, or a new commit on top of it. See save.ts. */
  base: string;
  /** How `tree` differs from `base`. */
  changes: Difference[];
}

/** The worktree's files as a tree, without what the set-up added. `folder` gets the histories of nested repositories. */
export function stageWork(git: Git, worktree: ReadyWorktree, folder: string): Promise<Staged> {
  const fromSetUp = worktree.setUp?.repositories ?? [];
  return withIndexCopy(git, async (index) => {
    const compare = async (base: string, tree: string): Promise<Staged> => ({
      base,
      tree,
      changes: await index.differences(base, tree),
    });
    const addAsPlainFolders = async (repositories: string[]): Promise<void> => {
      await flattenRepositories(index, repositories, { historiesTo: folder, except: fromSetUp });
      await addAll(index, fromSetUp);
    };

    await stageCaseRenames(index);
    try {
      await addAll(index, fromSetUp);
    } catch {
      // Git refuses to add a repository that has no commit. Looking for one first would cost every run a second pass
      // over its files. If the cause is another, the second try fails too.
      await addAsPlainFolders((await gitStatus(index)).repositories);
    }
    const writtenThoughIgnored = await addWrittenFiles(index, worktree);
    let staged = await compare(await baseWithOriginals(git, worktree, writtenThoughIgnored), await index.writeTree());

    // Git adds a repository that has commits as a submodule, without its files.
    const repositories = newSubmodules(staged.changes);
    if (repositories.length > 0) {
      await addAsPlainFolders(repositories);
      // Written files inside those repositories were skipped the first time.
      await addWrittenFiles(index, worktree);
      staged = await compare(staged.base, await index.writeTree());
    }

    const base = await baseWithoutVanishedFiles(git, worktree, staged);
    if (base !== staged.base) staged = await compare(base, staged.tree);

    const tree = await withoutSetUp(index, worktree, staged, folder);
    return tree === staged.tree ? staged : compare(base, tree);
  });
}

/**
 * If the agent checks out another commit, the user's uncommitted files vanish from the worktree. That is not a change
 * by the agent, so this takes those files out of the base. Otherwise applying the run would delete them.
 */
async function baseWithoutVanishedFiles(git: Git, worktree: ReadyWorktree, { base, changes }: Staged): Promise<string> {
  const { base: firstBase, head = firstBase } = worktree;
  const hadUncommittedFiles = head !== firstBase;
  if (changes.length === 0 || !hadUncommittedFiles || (await isInAgentsHistory(git, firstBase))) return base;
  const changed = new Set(changes.map(({ path }) => path));
  const tree = await treeWithChanges(git, base, { from: firstBase, to: head, only: (path) => changed.has(path) });
  return git.commit(tree, [base], SNAPSHOT_SUBJECT);
}

/** Whether the worktree's HEAD descends from the commit. A branch with no commit yet does not. */
async function isInAgentsHistory(git: Git, commit: string): Promise<boolean> {
  const { exitCode } = await git.attempt(["merge-base", "--is-ancestor", commit, "HEAD"], {
    allowUpTo: FATAL_EXIT_CODE,
  });
  return exitCode === 0;
}
