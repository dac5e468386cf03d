// What a batch leaves on a machine while it is served there.

import { randomUUID } from "node:crypto";
import { lstat, mkdir } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../../../protocol/errors.ts";
import type { Archive } from "../../archive/archive.ts";
import { invalid } from "../../input/issues.ts";
import { isDead } from "../../processes/owners.ts";
import type { Checkout, Repository } from "../../shapes/checkout.ts";
import type { Owner } from "../../shapes/owner.ts";
import { needsAttention, type RunRecord } from "../../shapes/record.ts";
import { createPlainWorktree, nameCheckout } from "../../worktrees/create.ts";
import { deleteUnusedBranch, removeWorktree } from "../../worktrees/remove.ts";
import type { Clone } from "./code.ts";
import type { Header } from "./wire.ts";

/** The `batch` of a run that is here only for as long as it takes. */
export const GUEST = "queue";

/** A batch's snapshot, checked out beside the machine's clone. Its tasks take it for their project. */
export interface Workplace {
  repository: Repository;
  cwd: string;
  remove(): Promise<void>;
}

interface Stored {
  id: string;
  owner: Owner;
  checkout: Checkout;
}

export async function openWorkplace(clone: Clone, { snapshot, prefix }: Header, archive: Archive): Promise<Workplace> {
  const [id, storageDir] = [randomUUID(), archive.folders.root];
  const checkout = nameCheckout("snapshot", id, { ...clone.repository, prefix: "" }, storageDir);
  const stored: Stored = { id, owner: archive.owner, checkout };
  await (await archive.open()).putAll([[["workplace", id], stored]]);
  const remove = (): Promise<void> => removeWorkplace(stored, archive);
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
export async function dismiss(record: RunRecord, archive: Archive): Promise<void> {
  if (needsAttention(record)) return;
  if (record.checkout) await deleteUnusedBranch(record.checkout);
  if (record.ignoredFiles)
    await archive.saveEverywhere({ record: { ...record, changes: undefined, checkout: undefined } });
  else await archive.remove(record);
}

/** Removes what workers that were killed have left here. Their tasks have gone on elsewhere. */
export async function tidyUp(archive: Archive): Promise<void> {
  const store = await archive.open();
  const abandoned: Stored[] = [];
  for (const stored of store.valuesUnder<Stored>(["workplace"])) if (await isDead(stored.owner)) abandoned.push(stored);
  if (abandoned.length === 0) return;
  for (const { id, cwd } of await archive.list({ batch: GUEST })) {
    const record = store.record(id);
    if (record?.error?.code === "INTERRUPTED" && abandoned.some(({ checkout }) => cwd?.startsWith(checkout.path)))
      await dismiss(record, archive);
  }
  for (const stored of abandoned) await removeWorkplace(stored, archive);
}

async function removeWorkplace({ id, checkout }: Stored, archive: Archive): Promise<void> {
  await removeWorktree(checkout);
  await (await archive.open()).putAll([[["workplace", id], undefined]]);
}
