// Creates and removes what a batch needs on a worker node: a worktree of its snapshot, and temporary runs.

import { randomUUID } from "node:crypto";
import { lstat, mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Repository, Worktree } from "../../../domain/changes/worktree.ts";
import { needsAttention, type RunRecord } from "../../../domain/record.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { invalid } from "../../../shared/input/issues.ts";
import type { RunStore } from "../../../store/run-store.ts";
import { isDead } from "../../../system/processes/owners.ts";
import { deleteUnusedBranch } from "../../../worktrees/branches.ts";
import { createPlainWorktree, nameWorktree } from "../../../worktrees/create/create.ts";
import { removeWorktree } from "../../../worktrees/remove.ts";
import type { Clone } from "../code.ts";
import type { BatchHeader } from "../wire.ts";

/** The `batch` of a node's runs, which are removed once the server has them. */
export const QUEUE_BATCH_ID = "queue";

/** A batch's snapshot, checked out beside the node's clone. Its tasks use it as their project. */
export interface SnapshotWorktree {
  repository: Repository;
  cwd: string;
  remove(): Promise<void>;
}

export async function createSnapshotWorktree(
  clone: Clone,
  { snapshot, prefix }: BatchHeader,
  { store, installation }: Manager,
): Promise<SnapshotWorktree> {
  const id = randomUUID();
  const storageDir = installation.storageDir;
  const worktree = nameWorktree("snapshot", id, { ...clone.repository, prefix: "" }, storageDir);
  await store.snapshotCheckouts.put(id, { id, owner: store.owner, checkout: worktree });
  const remove = (): Promise<void> => removeSnapshotWorktree(id, worktree, store);
  try {
    await createPlainWorktree(worktree, snapshot);
    // Each folder is made and checked in turn, so that a link in the snapshot cannot lead out of it.
    let cwd = worktree.path;
    for (const name of prefix.split("/").filter(Boolean)) {
      cwd = join(cwd, name);
      await mkdir(cwd).catch((error) => {
        if (error.code !== "EEXIST") throw error;
      });
      if (!(await lstat(cwd)).isDirectory()) throw invalid(`The batch's directory, ${prefix}, is none in its snapshot`);
    }
    const repository = { ...clone.repository, root: worktree.path, source: clone.repository.root, prefix };
    return { repository, cwd, remove };
  } catch (error) {
    await remove();
    throw error;
  }
}

/** Call it once the server has the whole run. A run stays if it has a worktree or ignored files, which are not sent. */
export async function removeLocalRun(record: RunRecord, store: RunStore): Promise<void> {
  if (needsAttention(record)) return;
  if (record.checkout) await deleteUnusedBranch(record.checkout);
  if (record.ignoredFiles) await store.amend(record.id, () => ({ changes: undefined, checkout: undefined }));
  else await store.remove(record);
}

/** Removes what nodes that were killed have left on this machine. Their jobs have gone on elsewhere. */
export async function removeAbandonedWorktrees(manager: Manager): Promise<void> {
  const { store } = manager;
  for (const { id, owner, checkout: worktree } of await store.snapshotCheckouts.values()) {
    if (!(await isDead(owner))) continue;
    for (const run of await manager.list({ batch: QUEUE_BATCH_ID, directory: worktree.path })) {
      const { record } = await manager.find(run.id);
      if (record.error?.code === "INTERRUPTED") await removeLocalRun(record, store);
    }
    await removeSnapshotWorktree(id, worktree, store);
  }
}

async function removeSnapshotWorktree(id: string, worktree: Worktree, store: RunStore): Promise<void> {
  await removeWorktree(worktree);
  await deleteUnusedBranch(worktree);
  await store.snapshotCheckouts.put(id, undefined);
}
