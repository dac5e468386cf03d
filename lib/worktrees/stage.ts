import type { Checkout } from "../shapes/checkout.ts";
import { type Difference, type Git, MODES } from "./git.ts";
import { flatten } from "./nested.ts";
import { addAll, gitStatus, withIndexCopy } from "./snapshot.ts";
import { undoSetup } from "./undo-set-up.ts";
import { addWrittenFiles, withOriginals } from "./written-files.ts";

export interface Staged {
  tree: string;
  /** The run's base, with the original of each ignored file that the agent has edited. */
  base: string;
  /** How the tree differs from that. */
  changes: Difference[];
}

/** The worktree's files as a tree, without what the set-up added. */
export function stageWork(git: Git, checkout: Checkout, folder: string): Promise<Staged> {
  const fromSetUp = checkout.setUp?.repositories ?? [];
  return withIndexCopy(git, async (copy) => {
    // One pass over the files is the usual case. Git refuses it if the agent made a repository with no commit.
    await addAll(copy, fromSetUp).catch(async () => {
      await flatten(copy, (await gitStatus(copy)).repositories, folder, fromSetUp);
      await addAll(copy, fromSetUp);
    });
    const base = await withOriginals(git, checkout, await addWrittenFiles(copy, checkout));
    const writeTree = async (): Promise<Staged> => {
      const tree = await copy.run(["write-tree"]);
      return { tree, base, changes: await copy.differences(base, tree) };
    };
    let staged = await writeTree();
    // Any other repository of the agent's now looks like a new submodule.
    const added = staged.changes.filter(isNewSubmodule).map(({ path }) => path);
    if (added.length > 0) {
      await flatten(copy, added, folder, fromSetUp);
      await addAll(copy, fromSetUp);
      await addWrittenFiles(copy, checkout);
      staged = await writeTree();
    }
    return (await undoSetup(copy, checkout, folder, staged.changes)) ? writeTree() : staged;
  });
}

export function isNewSubmodule({ before, after }: Difference): boolean {
  return after.mode === MODES.submodule && before.mode !== MODES.submodule;
}
