// Copies one file or link, rewriting paths so that the copy does not point to the user's files.

import { spawnSync } from "node:child_process";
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
import { isInside, realPath } from "../../../shared/paths.ts";
import type { Redirects } from "../../redirects.ts";
import { isYarnMap, relocatePackages } from "./yarn.ts";

/** Paths are not rewritten in a larger text file, which is assumed to be data and not a build tool's output. */
const LARGEST_TEXT_BYTES = 64 * 2 ** 20;
/** A smaller file is copied in less time than a process takes to start. */
const SMALLEST_CLONE_BYTES = 2 ** 20;
const readBuffer = Buffer.alloc(64 * 1024);

export interface Copier {
  /** The root directory of the copy. */
  root: string;
  redirects: Redirects;
  /** Whether to redirect the paths in the text of this file, by its path in the copy. */
  holdsPaths(path: string): boolean;
  /** A newer file gets this modification time instead of its own. */
  latestMs?: number;
  /** Whether copies get the present time instead. */
  isTouched?: boolean;
  /** Whether relative paths in the files start from the source, as opposed to files that were made in the copy. */
  isFromCheckout?: boolean;
}

/** Copies one file, link or empty directory to `path` in the copy, where nothing may exist yet. */
export function copyEntry(source: string, stats: Stats, path: string, copier: Copier): void {
  const destination = `${copier.root}/${path}`;
  if (stats.isDirectory()) mkdirSync(destination, { mode: stats.mode | 0o700 });
  else if (stats.isSymbolicLink()) link(targetOf(source, destination, copier), destination);
  else copyFile(source, stats, path, copier);
}

function copyFile(source: string, stats: Stats, path: string, copier: Copier): void {
  const destination = `${copier.root}/${path}`;
  cloneFile(source, destination, stats);
  if (copier.holdsPaths(path)) redirectText(destination, stats, copier.redirects);
  if (copier.isFromCheckout && isYarnMap(path)) relocatePackages(source, destination, copier.redirects);
  // Rounding up would make Ninja think that an output changed after it was built.
  const own = Math.floor(Math.min(stats.mtimeMs, copier.latestMs ?? stats.mtimeMs));
  const modified = (copier.isTouched ? Date.now() : own) / 1000;
  utimesSync(destination, modified, modified);
}

/** Node does not clone files on APFS, but the system's `cp` does. */
function cloneFile(source: string, destination: string, { size }: Stats): void {
  const isWorthProcess = process.platform === "darwin" && size >= SMALLEST_CLONE_BYTES;
  if (isWorthProcess) {
    const { status } = spawnSync("/bin/cp", ["-c", source, destination]);
    if (status === 0) return;
  }
  copyFileSync(source, destination, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
}

/** On Windows an absolute target gets a junction, since a symlink needs an administrator. Unix ignores the type. */
export function link(target: string, path: string): void {
  symlinkSync(target, path, isAbsolute(target) ? "junction" : undefined);
}

/** Rewrites the paths in a text file. Returns whether it had any. */
export function redirectText(file: string, { size, mode }: Stats, redirects: Redirects): boolean {
  const bytes = size > 0 && size <= LARGEST_TEXT_BYTES ? readText(file) : undefined;
  if (!bytes || !redirects.mayMatch(bytes)) return false;
  const text = bytes.toString();
  const redirected = redirects.text(text);
  // A file that is not valid UTF-8 is skipped, since rewriting would corrupt it.
  if (redirected === text || !bytes.equals(Buffer.from(text))) return false;
  // Replace the file instead of writing to it, since it may be read-only or a package manager's hard link.
  unlinkSync(file);
  writeFileSync(file, redirected);
  chmodSync(file, mode);
  return true;
}

/** Reads a text file, or returns undefined for a binary one. The next call may overwrite the returned buffer. */
function readText(file: string): Buffer | undefined {
  const descriptor = openSync(file, "r");
  try {
    const bytes = readBuffer.subarray(0, readSync(descriptor, readBuffer, 0, readBuffer.length, 0));
    if (bytes.includes(0)) return undefined;
    return bytes.length < readBuffer.length ? bytes : readFileSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** The target for a copied link. A relative one inside the copy is kept; others become absolute and are redirected. */
function targetOf(source: string, destination: string, { root, redirects }: Copier): string {
  const written = readlinkSync(source);
  if (!isAbsolute(written) && isInside(root, resolve(dirname(destination), written))) return written;
  const target = resolve(dirname(source), written);
  return redirects.path(target) ?? redirects.path(realPath(target)) ?? target;
}
