import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { ignore } from "../../protocol/errors.ts";
import { adminDirectory, sharedGit } from "./git.ts";
import type { Checkout } from "./record.ts";

/** Removes the directory, whatever is in it. Neither way follows a symbolic link. */
export async function removeWorktree(checkout: Checkout): Promise<void> {
  // Git is faster, and works off Pi's thread, but it refuses a worktree that is damaged or half made.
  await sharedGit(checkout).run(["worktree", "remove", "--force", "--force", checkout.path]).catch(ignore);
  await rm(checkout.path, { recursive: true, force: true });
  await rm(adminDirectory(checkout), { recursive: true, force: true });
}

export async function deleteBranch(checkout: Checkout): Promise<void> {
  if (existsSync(checkout.commonDir))
    await sharedGit(checkout).run(["update-ref", "-d", `refs/heads/${checkout.branch}`]);
}
