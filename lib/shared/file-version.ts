import { createHash } from "node:crypto";
import { readFile, stat } from "node:fs/promises";
import { ignore } from "./errors.ts";

const LARGEST_HASHED_BYTES = 16 * 2 ** 20;

/** The version of a path at which there is no regular file that can be read. */
export const NO_FILE = "";

/** Identifies a file's content, whatever its line ends are. A large file is known by its size and time. */
export async function fileVersion(path: string | Buffer): Promise<string> {
  // A tool could not read such a file either, whatever the error is.
  const stats = await stat(path).catch(ignore);
  if (!stats?.isFile()) return NO_FILE;
  if (stats.size > LARGEST_HASHED_BYTES) return `${stats.size}@${stats.mtimeMs}`;
  // The files of /proc claim to be empty, and reading one may block.
  const text = stats.size === 0 ? "" : await readFile(path, "latin1").catch(ignore);
  if (text === undefined) return NO_FILE;
  return createHash("sha256").update(text.replaceAll("\r\n", "\n"), "latin1").digest("base64url").slice(0, 16);
}
