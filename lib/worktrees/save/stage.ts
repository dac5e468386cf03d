import type { Worktree } from "../../domain/changes/worktree.ts";
import { type Difference, type Git, MODES } from "../../git/git.ts";
import { addAll, gitStatus, withIndexCopy } from "../../git/snapshot.ts";
import { stageCaseRenames } from "./case-renames.ts";
import { flatten } from "./nested.ts";
import { withoutLeftBehind } from "./publish.ts";
import { undoSetup } from "./undo-set-up.ts";
import { addWrittenFiles, withOriginals } from "./written-files.ts";

export interface Staged {
  tree: string;
  /** What the agent's changes are measured from. It is the run's base, unless a step below adjusts that. */
  base: string;
  /** How `tree` differs from `base`. */
  changes: Difference[];
}

/** The worktree's files as a tree, without what the set-up added. */
export function stageWork(git: Git, worktree: Worktree, folder: string): Promise<Staged> {
  const fromSetUp = worktree.setUp?.repositories ?? [];
  return withIndexCopy(git, async (copy) => {
    await stageCaseRenames(copy);
    // One pass over the files is the usual case. Git refuses it if the agent made a repository with no commit.
    await addAll(copy, fromSetUp).catch(async () => {
      await flatten(copy, (await gitStatus(copy)).repositories, folder, fromSetUp);
      await addAll(copy, fromSetUp);
    });
    let base = await withOriginals(git, worktree, await addWrittenFiles(copy, worktree));
    const writeTree = async (): Promise<Staged> => {
      const tree = await copy.writeTree();
      return { tree, base, changes: await copy.differences(base, tree) };
    };
    let staged = await writeTree();
    // Any other repository that the agent made has now been staged as a new submodule.
    const added = staged.changes.filter(isNewSubmodule).map(({ path }) => path);
    if (added.length > 0) {
      await flatten(copy, added, folder, fromSetUp);
      await addAll(copy, fromSetUp);
      await addWrittenFiles(copy, worktree);
      staged = await writeTree();
    }
    if (staged.changes.length > 0) base = await withoutLeftBehind(git, worktree, base, staged.tree);
    if (base !== staged.base) staged = await writeTree();
    return (await undoSetup(copy, worktree, folder, staged.changes)) ? writeTree() : staged;
  });
}

export function isNewSubmodule({ before, after }: Difference): boolean {
  return after.mode === MODES.submodule && before.mode !== MODES.submodule;
}
