// A worktree that belongs to no run has no record in the store. Its lease tells any manager how to clean up after it.

import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { Worktree } from "../domain/changes/worktree.ts";
import { Owner } from "../domain/owner.ts";
import { unlessMissing } from "../shared/errors.ts";
import { endCommands } from "../system/processes/commands.ts";
import { isDead, sharesProcesses } from "../system/processes/owners.ts";
import { sandboxFolder } from "../system/sandbox/folder.ts";
import { deleteUnusedBranch } from "./branches.ts";
import { runFileTask } from "./ignored/client.ts";
import type { WorktreePool } from "./pool.ts";
import { removeWorktree } from "./remove.ts";

const LEASE_FILE = "lease.json";

const Lease = v.object({
  /** Marks the worktree's processes and names its sandbox's folder, as a run's ID does. */
  id: v.pipe(v.string(), v.uuid()),
  owner: Owner,
  checkout: Worktree,
  isSandboxed: v.boolean(),
});
export type Lease = v.InferOutput<typeof Lease>;

/** Call it before anything that the lease names exists. */
export async function writeLease(folder: string, lease: Lease): Promise<void> {
  const draft = join(folder, `${LEASE_FILE}.new`);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeFile(draft, JSON.stringify(lease), { mode: 0o600 });
  await rename(draft, join(folder, LEASE_FILE));
}

/**
 * Ends the worktree's processes, and removes it with all that was written there. With `reuse`, its files go back to that
 * pool instead. The lease goes last, so that a later manager can finish the job.
 */
export async function endLease(folder: string, lease: Lease, reuse?: WorktreePool): Promise<void> {
  const { id, owner, checkout: worktree, isSandboxed } = lease;
  const commands = { runId: id, commands: [], since: owner.start };
  const survivors = sharesProcesses(owner) ? await endCommands(commands) : undefined;
  // A command that is still running could change the files under their next user.
  const isReleased = reuse && !survivors ? await reuse.release(worktree) : false;
  if (!isReleased) await removeWorktree(worktree);
  await deleteUnusedBranch(worktree);
  if (isSandboxed) await runFileTask("removePath", sandboxFolder(id));
  await rm(folder, { recursive: true, force: true });
}

export async function endLeaseIfAbandoned(folder: string): Promise<void> {
  const text = await readFile(join(folder, LEASE_FILE), "utf8").catch(unlessMissing);
  const { success, output: lease } = v.safeParse(v.pipe(v.string(), v.parseJson(), Lease), text);
  if (success && (await isDead(lease.owner))) await endLease(folder, lease);
}
