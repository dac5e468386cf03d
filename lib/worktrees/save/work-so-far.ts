import { cp } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Checkout, FileSnapshot } from "../../domain/changes/worktree.ts";
import { type Git, sharedGit, withScratchIndex } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { gitStatus, stageFiles, withIndexCopy } from "../../git/snapshot.ts";
import { repairRepository } from "../create/own-repository.ts";
import { stageCaseRenames } from "./case-renames.ts";
import { markedIndex } from "./rewind.ts";
import { undoSetup } from "./undo-set-up.ts";
import { addWrittenFiles } from "./written-files.ts";

export interface WorkSoFar {
  base: string;
  tree: string;
  /** What is added, changed or deleted, from the top of the worktree. A new repository is one path. */
  paths: string[];
  /** Those of the paths that are lockfiles, just as our own install wrote them. */
  installed: string[];
}

/** The agent's changes, committed or not, without the set-up's. Unlike `stageWork`, it leaves the worktree as it is. */
export async function workSoFar(checkout: Checkout): Promise<WorkSoFar> {
  await repairRepository(checkout);
  return withIndexCopy(sharedGit(checkout).inside(checkout), async (copy, index) => {
    await stageCaseRenames(copy);
    return workStagedIn(copy, checkout, await stageFiles(copy, await gitStatus(copy)), dirname(index));
  });
}

/** The same, from a snapshot that `snapshotFiles` has just taken, which saves two passes over the files. */
export async function workInSnapshot(checkout: Checkout, snapshot: FileSnapshot): Promise<WorkSoFar> {
  // A snapshot overlooks a rename by case alone.
  if ((await originOf(checkout.path))?.ignoresCase) return workSoFar(checkout);
  return withScratchIndex(sharedGit(checkout).inside(checkout), async (copy, directory) => {
    await cp(markedIndex(checkout, snapshot), join(directory, "index"), { preserveTimestamps: true });
    return workStagedIn(copy, checkout, snapshot, directory);
  });
}

async function workStagedIn(copy: Git, checkout: Checkout, staged: FileSnapshot, folder: string): Promise<WorkSoFar> {
  const base = checkout.base as string;
  let tree = (await addWrittenFiles(copy, checkout)).length > 0 ? await copy.writeTree() : staged.tree;
  let changes = await copy.differences(base, tree);
  if (await undoSetup(copy, checkout, folder, changes)) {
    tree = await copy.writeTree();
    changes = await copy.differences(base, tree);
  }
  const repositories = staged.repositories.filter((path) => !checkout.setUp?.repositories.includes(path));
  const installed = changes
    .filter(({ path, after }) => checkout.installedLockfiles?.[path] === after.object)
    .map(({ path }) => path);
  return { base, tree, paths: [...changes.map(({ path }) => path), ...repositories], installed };
}
