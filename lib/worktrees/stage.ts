import type { Checkout } from "../shapes/checkout.ts";
import type { Git } from "./git.ts";
import { flatten, submodulesOf } from "./nested.ts";
import { addAll, gitStatus, withIndexCopy } from "./snapshot.ts";
import { undoSetup } from "./undo-set-up.ts";

interface Staged {
  tree: string;
  submodules: string[];
}

/** The worktree's files as a tree, without what the set-up added. `original` has the submodules that it began with. */
export function stageWork(
  git: Git,
  checkout: Checkout,
  folder: string,
  original: Map<string, string>,
): Promise<Staged> {
  const fromSetUp = checkout.setUp?.repositories ?? [];
  return withIndexCopy(git, async (copy) => {
    // One pass over the files is the usual case. Git refuses it if the agent made a repository with no commit.
    await addAll(copy, fromSetUp).catch(async () => {
      await flatten(copy, (await gitStatus(copy)).repositories, folder, fromSetUp);
      await addAll(copy, fromSetUp);
    });
    const first = await writeTree(copy);
    // Any other repository of the agent's now looks like a new submodule.
    const added = first.submodules.filter((path) => !original.has(path));
    await flatten(copy, added, folder, fromSetUp);
    if (added.length > 0) await addAll(copy, fromSetUp);
    const tree = added.length > 0 ? await copy.run(["write-tree"]) : first.tree;
    const wasUndone = await undoSetup(copy, checkout, folder, await copy.differences(checkout.base as string, tree));
    return added.length > 0 || wasUndone ? writeTree(copy) : first;
  });
}

async function writeTree(git: Git): Promise<Staged> {
  const tree = await git.run(["write-tree"]);
  return { tree, submodules: [...(await submodulesOf(git, tree)).keys()] };
}
