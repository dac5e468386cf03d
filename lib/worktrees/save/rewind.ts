// Undoes what a command did to a worktree's files. Files that git ignores are left as they are.

import { existsSync } from "node:fs";
import { cp, rm } from "node:fs/promises";
import { join } from "node:path";
import type { FileSnapshot, Worktree } from "../../domain/changes/worktree.ts";
import { encodePath } from "../../git/file-names.ts";
import { type Git, MODES, sharedGit } from "../../git/git.ts";
import { adminDirectory } from "../../git/layout.ts";
import { checkOutFiles, currentFiles, gitStatus, stageFiles, withIndexCopy } from "../../git/snapshot.ts";
import { repairRepository } from "../create/own-repository.ts";

/** Removing a new `.gitignore` can reveal more new files, including another `.gitignore`, so passes repeat. */
const MOST_PASSES = 8;

/** Snapshots the worktree's files, and keeps the index so that `rewind` can quickly detect that none has changed. */
export async function snapshotFiles(worktree: Worktree): Promise<FileSnapshot> {
  await repairRepository(worktree);
  return withIndexCopy(sharedGit(worktree).inside(worktree), async (copy, index) => {
    const snapshot = await stageFiles(copy, await gitStatus(copy));
    await cp(index, snapshotIndexFile(worktree, snapshot), { preserveTimestamps: true });
    return snapshot;
  });
}

/** Restores the worktree's files to a snapshot from `snapshotFiles`. Nothing may be writing to the worktree meanwhile. */
export async function rewind(worktree: Worktree, then: FileSnapshot): Promise<void> {
  const git = sharedGit(worktree).inside(worktree);
  if (await isUnchanged(git, snapshotIndexFile(worktree, then))) return;
  for (let pass = 0; pass < MOST_PASSES; pass++) {
    const now = await currentFiles(git);
    const differences = await git.differences(then.tree, now.tree);
    const changed = differences
      .filter(({ before }) => before.mode !== MODES.absent && before.mode !== MODES.submodule)
      .map(({ path }) => path);
    // Restore changed files first: under an edited `.gitignore`, a file that was always there could look new.
    if (changed.length > 0) {
      await checkOutFiles(git, then.tree, changed);
      continue;
    }
    const added = [
      ...differences.filter(({ before }) => before.mode === MODES.absent).map(({ path }) => path),
      ...now.repositories.filter((path) => !then.repositories.includes(path)),
    ];
    if (added.length === 0) return;
    for (const path of added) await rm(encodePath(join(worktree.path, path)), { recursive: true, force: true });
  }
  throw new Error("its files kept changing");
}

/** Where the index that holds a snapshot's tree is kept. */
export function snapshotIndexFile(worktree: Worktree, { tree }: FileSnapshot): string {
  return join(adminDirectory(worktree), `subagent-index-${tree}`);
}

async function isUnchanged(git: Git, index: string): Promise<boolean> {
  const differing = ["ls-files", "-z", "--modified", "--others", "--exclude-standard"];
  return existsSync(index) && (await git.with({ GIT_INDEX_FILE: index }).run(differing)) === "";
}
