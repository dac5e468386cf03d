// Compares and copies files exactly as they are on disk, with what git does not record: raw bytes, permissions and owner.
import { createHash } from "node:crypto";
import { constants, createReadStream, lstatSync, type PathLike, type Stats } from "node:fs";
import { chmod, chown, copyFile, open, readlink, symlink } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { ignore, unlessMissing } from "../shared/errors.ts";

/** The digest of a path that has no file or link. */
export const NO_DIGEST = "";

/** The stats of the file or link at a path. Undefined if there is nothing, or a folder. */
export function fileAt(path: PathLike): Stats | undefined {
  try {
    const stats = lstatSync(path);
    return stats.isDirectory() ? undefined : stats;
  } catch (error) {
    return unlessMissing(error);
  }
}

/** Equal for two files with the same bytes and permissions, and for two links with the same target. */
export async function digestOf(path: PathLike): Promise<string> {
  const stats = fileAt(path);
  if (!stats) return NO_DIGEST;
  if (stats.isSymbolicLink()) return `link ${await readlink(path, "latin1")}`;
  // Reading a pipe or a device could block.
  if (!stats.isFile()) return "special";
  const hash = createHash("sha256");
  await pipeline(createReadStream(path), hash);
  return `${stats.mode.toString(8)} ${hash.digest("base64url")}`;
}

/** Copies a file or a link to a path where nothing exists. Resolves to false if there is none to copy. */
export async function copyExactly(from: PathLike, to: PathLike): Promise<boolean> {
  const stats = fileAt(from);
  if (stats?.isSymbolicLink()) {
    await symlink(await readlink(from, "buffer"), to);
    return true;
  }
  if (!stats?.isFile()) return false;
  await copyFile(from, to, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
  await setPermissions(to, stats, stats.mode);
  return true;
}

export async function setPermissions(path: PathLike, { uid, gid }: Stats, mode: number): Promise<void> {
  // Only root may give a file away.
  await chown(path, uid, gid).catch(ignore);
  await chmod(path, mode);
}

/** Waits until a file's content would survive a power cut. */
export async function flush(path: PathLike): Promise<void> {
  if (!fileAt(path)?.isFile()) return;
  const file = await open(path, "r");
  // Windows cannot flush a file that is open only for reading.
  await file.datasync().catch(ignore);
  await file.close();
}
