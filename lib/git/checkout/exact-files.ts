// Compares and copies files exactly as they are on disk, with what git does not record: raw bytes, permissions and owner.
// Small files are handled with synchronous calls, which cost a fraction of the others. An apply may have thousands.
import { createHash } from "node:crypto";
import {
  chmodSync,
  chownSync,
  constants,
  copyFileSync,
  createReadStream,
  lstatSync,
  type PathLike,
  readFileSync,
  type Stats,
} from "node:fs";
import { copyFile, readlink, symlink } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { yieldIfDue } from "../../shared/async.ts";
import { unlessMissing } from "../../shared/errors.ts";

/** The digest of a path that has no file or link. */
export const NO_DIGEST = "";

const SMALL_BYTES = 256 * 1024;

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
  await yieldIfDue();
  const stats = fileAt(path);
  if (!stats) return NO_DIGEST;
  if (stats.isSymbolicLink()) return `link ${await readlink(path, "latin1")}`;
  // Reading a pipe or a device could block.
  if (!stats.isFile()) return "special";
  const hash = createHash("sha256");
  if (stats.size <= SMALL_BYTES) hash.update(readFileSync(path));
  else await pipeline(createReadStream(path), hash);
  return `${stats.mode.toString(8)} ${hash.digest("base64url")}`;
}

/** Copies a file or a link to a path where nothing exists. Resolves to false if there is none to copy. */
export async function copyExactly(from: PathLike, to: PathLike): Promise<boolean> {
  await yieldIfDue();
  const stats = fileAt(from);
  if (stats?.isSymbolicLink()) {
    await symlink(await readlink(from, "buffer"), to);
    return true;
  }
  if (!stats?.isFile()) return false;
  const flags = constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE;
  if (stats.size <= SMALL_BYTES) copyFileSync(from, to, flags);
  else await copyFile(from, to, flags);
  setPermissions(to, stats, stats.mode);
  return true;
}

export function setPermissions(path: PathLike, { uid, gid }: Stats, mode: number): void {
  try {
    chownSync(path, uid, gid);
  } catch {
    // Only root may give a file away, and some disks have no owners.
  }
  chmodSync(path, mode);
}
