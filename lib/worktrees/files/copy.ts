// Copying one file or link, so that the copy does not lead back to the user's files.

import {
  chmodSync,
  closeSync,
  constants,
  copyFileSync,
  mkdirSync,
  openSync,
  readFileSync,
  readlinkSync,
  readSync,
  type Stats,
  symlinkSync,
  unlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, isAbsolute, resolve } from "node:path";
import { isInside, type Redirects } from "../redirects.ts";
import { realPath } from "./walk.ts";

/** Build tools write the largest files that hold paths, and a larger text file is data. */
const LARGEST_TEXT_BYTES = 64 * 2 ** 20;
const start = Buffer.alloc(64 * 1024);

export interface Copier {
  /** The top of the copy. */
  root: string;
  redirects: Redirects;
  /** Whether to redirect the paths in the text of this file, by its path in the copy. */
  holdsPaths(path: string): boolean;
  /** A newer file gets this modification time instead of its own. */
  latestMs?: number;
}

/** Nothing may be at that path of the copy yet. */
export function copyEntry(source: string, stats: Stats, path: string, copier: Copier): void {
  const destination = `${copier.root}/${path}`;
  if (stats.isDirectory()) return void mkdirSync(destination, { mode: stats.mode | 0o700 });
  if (stats.isSymbolicLink()) return void link(targetOf(source, destination, copier), destination);
  copyFileSync(source, destination, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
  if (copier.holdsPaths(path)) redirectText(destination, stats, copier.redirects);
  const modified = Math.min(stats.mtimeMs, copier.latestMs ?? stats.mtimeMs) / 1000;
  utimesSync(destination, modified, modified);
}

/** Windows lets only an administrator make a symbolic link, and anybody a junction. Elsewhere the type is unused. */
export function link(target: string, path: string): void {
  symlinkSync(target, path, isAbsolute(target) ? "junction" : undefined);
}

/** Rewrites the paths in a text file. Returns whether it had any. */
export function redirectText(file: string, { size, mode }: Stats, redirects: Redirects): boolean {
  const bytes = size > 0 && size <= LARGEST_TEXT_BYTES ? readText(file) : undefined;
  if (!bytes || !redirects.mayMatch(bytes)) return false;
  const text = bytes.toString();
  const redirected = redirects.text(text);
  // Text in another encoding would not come back the same.
  if (redirected === text || !bytes.equals(Buffer.from(text))) return false;
  // A new file, since this one may be read-only, or a hard link that a package manager made.
  unlinkSync(file);
  writeFileSync(file, redirected);
  chmodSync(file, mode);
  return true;
}

/** Undefined for a binary file. The result may be overwritten by the next call. */
function readText(file: string): Buffer | undefined {
  const descriptor = openSync(file, "r");
  try {
    const bytes = start.subarray(0, readSync(descriptor, start, 0, start.length, 0));
    if (bytes.includes(0)) return undefined;
    return bytes.length < start.length ? bytes : readFileSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** A relative link inside the copy stays as it is. Any other names its target in full, redirected if need be. */
function targetOf(source: string, destination: string, { root, redirects }: Copier): string {
  const written = readlinkSync(source);
  if (!isAbsolute(written) && isInside(root, resolve(dirname(destination), written))) return written;
  const target = resolve(dirname(source), written);
  return redirects.path(target) ?? redirects.path(realPath(target)) ?? target;
}
