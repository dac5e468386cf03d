import { mkdirSync, readdirSync } from "node:fs";
import { rmdir, unlink } from "node:fs/promises";
import { join } from "node:path";
import { encodePath } from "../../git/file-names.ts";
import { slotPaths } from "../slot.ts";
import { removePath, statsOf, walk } from "./walk.ts";

const REMOVALS_AT_ONCE = 256;

export function emptyDirectory(path: string): void {
  removePath(path);
  mkdirSync(path, { recursive: true });
}

/** Removes everything in a slot except the files that name its owner and its holder. */
export async function emptySlot(slot: string): Promise<void> {
  const { owner, holder } = slotPaths(slot);
  for (const path of readdirSync(slot).map((name) => join(slot, name)))
    if (path !== owner && path !== holder) await removeTree(path);
}

/** Removes the owner's file last, so that a later manager can finish an interrupted removal. */
export async function removeSlot(slot: string): Promise<void> {
  await emptySlot(slot);
  removePath(slot);
}

/** `removePath` for many files. Some disks make each removal wait for the device, so several are made at once. */
export async function removeTree(root: string): Promise<void> {
  const { files, folders } = contentsOf(root);
  await tryEach(files, unlink);
  const levels = Map.groupBy(folders, (folder) => folder.split("/").length);
  for (const [, level] of [...levels].sort(([a], [b]) => b - a)) await tryEach(level, rmdir);
  // This takes whatever is left, such as a read-only folder, or throws the reason why it cannot.
  removePath(root);
}

/** Follows no link. It stops at a folder that cannot be read. */
function contentsOf(root: string): { files: string[]; folders: string[] } {
  const files: string[] = [];
  const folders: string[] = [];
  try {
    if (statsOf(root)?.isDirectory())
      walk(root, (path, entry) => {
        (entry.isDirectory() ? folders : files).push(`${root}/${path}`);
        return true;
      });
  } catch (error) {
    if (!["EACCES", "EPERM", "ENOENT", "ENAMETOOLONG"].includes((error as NodeJS.ErrnoException).code ?? ""))
      throw error;
  }
  return { files, folders };
}

/** Ignores failures, since `removeTree` then takes what is left, or reports why it cannot. */
async function tryEach(paths: string[], remove: (path: string | Buffer) => Promise<void>): Promise<void> {
  for (let at = 0; at < paths.length; at += REMOVALS_AT_ONCE)
    await Promise.allSettled(paths.slice(at, at + REMOVALS_AT_ONCE).map((path) => remove(encodePath(path))));
}
