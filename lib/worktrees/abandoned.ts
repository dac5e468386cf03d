import { existsSync } from "node:fs";
import { lstat, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { Owner } from "../domain/owner.ts";
import { ignore } from "../shared/errors.ts";
import { isDead } from "../system/processes/owners.ts";
import { LEASE_PREFIX, SLOT_PREFIX, slotPaths } from "./slot.ts";

/** Removes the pooled worktrees of managers that were killed. Call it once their runs have been cleaned up. */
export async function removeAbandonedSlots(storageDir: string): Promise<void> {
  const directory = join(storageDir, "worktrees");
  const names = (await readdir(directory).catch(ignore)) ?? [];
  for (const name of names.filter((name) => name.startsWith(LEASE_PREFIX))) {
    const { endLeaseIfAbandoned } = await import("./lease.ts");
    // A lease that cannot be ended now stays for the next manager, and must not hold up the rest.
    await endLeaseIfAbandoned(join(directory, name)).catch(ignore);
  }
  for (const slot of names.filter((name) => name.startsWith(SLOT_PREFIX)).map((name) => join(directory, name))) {
    const paths = slotPaths(slot);
    const text = await readFile(paths.owner, "utf8").catch(ignore);
    const { success, output: owner } = v.safeParse(v.pipe(v.string(), v.parseJson(), Owner), text);
    // A run whose work could not be saved still has its worktree, and that needs its slot.
    const isLinked = (await lstat(paths.formerLink).catch(ignore))?.isSymbolicLink() && existsSync(paths.formerLink);
    const isInUse = isLinked || existsSync(paths.tree);
    if (success && !isInUse && (await isDead(owner)))
      await (await import("./ignored/client.ts")).runFileTask("removeSlot", slot);
  }
}
