// A look at the agent's changes while its run goes on, for a scope, a verify command or a checkpoint. Unlike `stageWork`,
// nothing here moves the agent's nested repositories.

import { cp } from "node:fs/promises";
import { dirname, join } from "node:path";
import { assertReady, type FileSnapshot, type ReadyWorktree, type Worktree } from "../../domain/changes/worktree.ts";
import { type Git, sharedGit, withScratchIndex } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { addAll, gitStatus, stageFiles, withIndexCopy } from "../../git/snapshot.ts";
import { repairRepository } from "../create/own-repository.ts";
import { stageCaseRenames } from "./case-renames.ts";
import { snapshotIndexFile } from "./rewind.ts";
import { withoutSetUp } from "./undo-set-up.ts";
import { addWrittenFiles } from "./written-files.ts";

export interface WorkSoFar {
  base: string;
  tree: string;
  /** What is added, changed or deleted, from the top of the worktree. A new repository is one path. */
  paths: string[];
  /** Those of the paths that are lockfiles, just as our own install wrote them. */
  installed: string[];
}

/** The agent's changes, committed or not, without the set-up's. */
export async function workSoFar(worktree: Worktree): Promise<WorkSoFar> {
  assertReady(worktree);
  await repairRepository(worktree);
  return withIndexCopy(sharedGit(worktree).inside(worktree), async (index, file) => {
    await stageCaseRenames(index);
    const snapshot = await stageFiles(index, await gitStatus(index));
    return workStagedIn(index, worktree, snapshot, dirname(file));
  });
}

/** The same, from a snapshot that `snapshotFiles` has just taken, which saves two passes over the files. */
export async function workInSnapshot(worktree: Worktree, snapshot: FileSnapshot): Promise<WorkSoFar> {
  assertReady(worktree);
  // A snapshot overlooks a rename by case alone.
  if ((await originOf(worktree.path))?.ignoresCase) return workSoFar(worktree);
  return withScratchIndex(sharedGit(worktree).inside(worktree), async (index, directory) => {
    await cp(snapshotIndexFile(worktree, snapshot), join(directory, "index"), { preserveTimestamps: true });
    return workStagedIn(index, worktree, snapshot, directory);
  });
}

/** Only the tree. It writes nothing in the worktree, so the agent's commands may be running. */
export async function treeSoFar(worktree: Worktree, scratchFolder: string): Promise<string> {
  assertReady(worktree);
  return withIndexCopy(sharedGit(worktree).inside(worktree), async (index) => {
    await stageCaseRenames(index);
    const { paths, repositories } = await gitStatus(index);
    if (paths.length > 0) await addAll(index, repositories);
    await addWrittenFiles(index, worktree);
    const tree = await index.writeTree();
    const changes = await index.differences(worktree.base, tree);
    return withoutSetUp(index, worktree, { tree, changes }, scratchFolder);
  });
}

/** `index` holds the snapshot's tree. */
async function workStagedIn(
  index: Git,
  worktree: ReadyWorktree,
  snapshot: FileSnapshot,
  scratchFolder: string,
): Promise<WorkSoFar> {
  const { base, setUp, installedLockfiles } = worktree;
  const written = await addWrittenFiles(index, worktree);
  const wholeTree = written.length > 0 ? await index.writeTree() : snapshot.tree;
  const allChanges = await index.differences(base, wholeTree);
  const tree = await withoutSetUp(index, worktree, { tree: wholeTree, changes: allChanges }, scratchFolder);
  const changes = tree === wholeTree ? allChanges : await index.differences(base, tree);

  const repositories = snapshot.repositories.filter((path) => !setUp?.repositories.includes(path));
  const installed = changes
    .filter(({ path, after }) => installedLockfiles?.[path] === after.object)
    .map(({ path }) => path);
  return { base, tree, paths: [...changes.map(({ path }) => path), ...repositories], installed };
}
