// What a batch leaves on a machine while it is served there.

import { randomUUID } from "node:crypto";
import { lstat, mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Checkout, Repository } from "../../domain/checkout.ts";
import type { Owner } from "../../domain/owner.ts";
import { needsAttention, type RunRecord } from "../../domain/record.ts";
import { invalid } from "../../input/issues.ts";
import { isDead } from "../../processes/owners.ts";
import { ignore } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";
import { createPlainWorktree, nameCheckout } from "../../worktrees/create.ts";
import { deleteUnusedBranch, removeWorktree } from "../../worktrees/remove.ts";
import type { Clone } from "../code.ts";
import type { BatchHeader } from "../wire.ts";

/** The `batch` of a run that is here only for as long as it takes. */
export const QUEUE_BATCH_ID = "queue";

/** A batch's snapshot, checked out beside the machine's clone. Its tasks take it for their project. */
export interface SnapshotCheckout {
  repository: Repository;
  cwd: string;
  remove(): Promise<void>;
}

interface Stored {
  id: string;
  owner: Owner;
  checkout: Checkout;
}

export async function checkOutSnapshot(
  clone: Clone,
  { snapshot, prefix }: BatchHeader,
  store: RunStore,
): Promise<SnapshotCheckout> {
  const [id, storageDir] = [randomUUID(), store.folders.root];
  const checkout = nameCheckout("snapshot", id, { ...clone.repository, prefix: "" }, storageDir);
  const stored: Stored = { id, owner: store.owner, checkout };
  await (await store.open()).putAll([[["workplace", id], stored]]);
  const remove = (): Promise<void> => removeWorkplace(stored, store);
  try {
    await createPlainWorktree(checkout, snapshot);
    let cwd = checkout.path;
    for (const name of prefix.split("/").filter(Boolean)) {
      cwd = join(cwd, name);
      await mkdir(cwd).catch(ignore);
      if (!(await lstat(cwd)).isDirectory()) throw invalid(`The batch's directory, ${prefix}, is none in its snapshot`);
    }
    const repository = { ...clone.repository, root: checkout.path, source: clone.repository.root, prefix };
    return { repository, cwd, remove };
  } catch (error) {
    await remove();
    throw error;
  }
}

/** For a run that the server has all of. One stays if it has a worktree or ignored files, which are not sent. */
export async function removeLocalRun(record: RunRecord, store: RunStore): Promise<void> {
  if (needsAttention(record)) return;
  if (record.checkout) await deleteUnusedBranch(record.checkout);
  if (record.ignoredFiles)
    await store.saveEverywhere({ record: { ...record, changes: undefined, checkout: undefined } });
  else await store.remove(record);
}

/** Removes what workers that were killed have left here. Their tasks have gone on elsewhere. */
export async function removeAbandonedCheckouts(store: RunStore): Promise<void> {
  const db = await store.open();
  const abandoned: Stored[] = [];
  for (const stored of db.valuesUnder<Stored>(["workplace"])) if (await isDead(stored.owner)) abandoned.push(stored);
  if (abandoned.length === 0) return;
  for (const { id, cwd } of await store.list({ batch: QUEUE_BATCH_ID })) {
    const record = db.record(id);
    if (record?.error?.code === "INTERRUPTED" && abandoned.some(({ checkout }) => cwd?.startsWith(checkout.path)))
      await removeLocalRun(record, store);
  }
  for (const stored of abandoned) await removeWorkplace(stored, store);
}

async function removeWorkplace({ id, checkout }: Stored, store: RunStore): Promise<void> {
  await removeWorktree(checkout);
  await (await store.open()).putAll([[["workplace", id], undefined]]);
}
