import { cp } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { FileSnapshot, Worktree } from "../../domain/changes/worktree.ts";
import { type Git, sharedGit, withScratchIndex } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { addAll, gitStatus, stageFiles, withIndexCopy } from "../../git/snapshot.ts";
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
export async function workSoFar(worktree: Worktree): Promise<WorkSoFar> {
  await repairRepository(worktree);
  return withIndexCopy(sharedGit(worktree).inside(worktree), async (copy, index) => {
    await stageCaseRenames(copy);
    return workStagedIn(copy, worktree, await stageFiles(copy, await gitStatus(copy)), dirname(index));
  });
}

/** The same, from a snapshot that `snapshotFiles` has just taken, which saves two passes over the files. */
export async function workInSnapshot(worktree: Worktree, snapshot: FileSnapshot): Promise<WorkSoFar> {
  // A snapshot overlooks a rename by case alone.
  if ((await originOf(worktree.path))?.ignoresCase) return workSoFar(worktree);
  return withScratchIndex(sharedGit(worktree).inside(worktree), async (copy, directory) => {
    await cp(markedIndex(worktree, snapshot), join(directory, "index"), { preserveTimestamps: true });
    return workStagedIn(copy, worktree, snapshot, directory);
  });
}

/** The current tree of a running run. It must not change the worktree, so it skips nested repositories. */
export function treeSoFar(worktree: Worktree, folder: string): Promise<string> {
  return withIndexCopy(sharedGit(worktree).inside(worktree), async (copy) => {
    await stageCaseRenames(copy);
    const { paths, repositories } = await gitStatus(copy);
    if (paths.length > 0) await addAll(copy, repositories);
    await addWrittenFiles(copy, worktree);
    const tree = await copy.writeTree();
    const changes = await copy.differences(worktree.base as string, tree);
    return (await undoSetup(copy, worktree, folder, changes)) ? copy.writeTree() : tree;
  });
}

async function workStagedIn(copy: Git, worktree: Worktree, staged: FileSnapshot, folder: string): Promise<WorkSoFar> {
  const base = worktree.base as string;
  let tree = (await addWrittenFiles(copy, worktree)).length > 0 ? await copy.writeTree() : staged.tree;
  let changes = await copy.differences(base, tree);
  if (await undoSetup(copy, worktree, folder, changes)) {
    tree = await copy.writeTree();
    changes = await copy.differences(base, tree);
  }
  const repositories = staged.repositories.filter((path) => !worktree.setUp?.repositories.includes(path));
  const installed = changes
    .filter(({ path, after }) => worktree.installedLockfiles?.[path] === after.object)
    .map(({ path }) => path);
  return { base, tree, paths: [...changes.map(({ path }) => path), ...repositories], installed };
}
