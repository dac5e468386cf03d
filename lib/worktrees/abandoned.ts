// Cleans up after managers that were killed. Each store calls this as it opens, so it loads the rest only on demand.

import { existsSync } from "node:fs";
import { lstat, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { Owner } from "../domain/owner.ts";
import { ignore, unlessMissing } from "../shared/errors.ts";
import { isDead } from "../system/processes/owners.ts";
import { LEASE_PREFIX, SLOT_PREFIX, slotPaths, worktreesFolder } from "./slot.ts";

/** Removes the pooled worktrees of managers that were killed. Call it once their runs have been cleaned up. */
export async function removeAbandonedSlots(storageDir: string): Promise<void> {
  const directory = worktreesFolder(storageDir);
  const names = (await readdir(directory).catch(unlessMissing)) ?? [];
  const foldersOfKind = (prefix: string): string[] =>
    names.filter((name) => name.startsWith(prefix)).map((name) => join(directory, name));

  for (const lease of foldersOfKind(LEASE_PREFIX)) {
    const { endLeaseIfAbandoned } = await import("./lease.ts");
    // A lease that cannot be ended now stays for the next manager, and must not hold up the rest.
    await endLeaseIfAbandoned(lease).catch(ignore);
  }
  for (const slot of foldersOfKind(SLOT_PREFIX)) {
    if (!(await isAbandoned(slot))) continue;
    const { runFileTask } = await import("./ignored/client.ts");
    await runFileTask("removeSlot", slot);
  }
}

async function isAbandoned(slot: string): Promise<boolean> {
  const paths = slotPaths(slot);
  // A slot whose owner cannot be read is left alone. It may be in the making, or another user's.
  const text = await readFile(paths.owner, "utf8").catch(ignore);
  const { success, output: owner } = v.safeParse(v.pipe(v.string(), v.parseJson(), Owner), text);
  if (!success) return false;
  // A run whose work could not be saved still has its worktree, and that needs its slot.
  const formerLink = await lstat(paths.formerLink).catch(unlessMissing);
  const hasLinkedWorktree = formerLink?.isSymbolicLink() && existsSync(paths.formerLink);
  if (hasLinkedWorktree || existsSync(paths.tree)) return false;
  return isDead(owner);
}
