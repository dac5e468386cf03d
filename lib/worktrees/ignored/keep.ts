// Ignored files that an agent's commands made would be deleted with its worktree, so they are kept in the run's
// folder.

import {
  constants,
  copyFileSync,
  cpSync,
  linkSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  type Stats,
  statSync,
  utimesSync,
} from "node:fs";
import { dirname, join, posix } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { foldersOf } from "../../git/file-names.ts";
import { otherWorktreesIn } from "../../shared/worktree-paths.ts";
import { isBuildProduct, isCache, isDependencyDirectory } from "../file-kinds.ts";
import { Redirects } from "../redirects.ts";
import { slotPaths } from "../slot.ts";
import { redirectText } from "./copy/copy.ts";
import { byPath, type Copy, isUnchangedCopy, readManifest } from "./manifest.ts";
import { removePath, statsOf, walk } from "./walk.ts";

/** A directory with one of these is a repository, a virtual environment or a cache, whatever its name. */
const NOT_OUTPUT = ["pyvenv.cfg", "CACHEDIR.TAG", ".git"];
/** How a file system refuses a hard link that it cannot make. */
const NO_LINKS = ["EXDEV", "EPERM", "ENOTSUP", "ENOSYS", "EISDIR"];
/** A larger file is not searched for the paths of an earlier worktree. */
const LARGEST_TEXT_BYTES = 64 * 2 ** 20;

interface KeepRequest extends Pick<Worktree, "slot" | "commandTimes"> {
  root: string;
  /** What git ignores in the worktree. A directory stands for all that is in it. */
  ignored: string[];
  /** The files that are already saved as part of the run's changes. */
  changedFiles: string[];
  destination: string;
  buildLimit: { bytes: number; files: number };
}

interface Candidate {
  path: string;
  stats: Stats;
}

/** Replaces the destination with the files. Build products are left out if together they pass the limit. */
export function keepIgnoredFiles(request: KeepRequest): { kept: string[]; leftOut: string[] } {
  const { root, destination, buildLimit } = request;
  removePath(destination);
  const candidates = findCandidates(request);
  const built = candidates.filter(({ path, stats }) => isBuildProduct(path, (stats.mode & 0o100) !== 0));
  const builtBytes = built.reduce((sum, { stats }) => sum + stats.size, 0);
  const isBuildLarge = built.length > buildLimit.files || builtBytes > buildLimit.bytes;
  const leftOut = new Set(isBuildLarge ? built.map(({ path }) => path) : []);
  const kept = candidates.filter(({ path }) => !leftOut.has(path));
  for (const { path, stats } of kept) keepFile(join(root, path), join(destination, path), stats);
  return { kept: kept.map(({ path }) => path).sort(), leftOut: [...leftOut] };
}

/** A hard link costs as little as a move, and leaves the worktree whole in case saving must be tried again. */
function keepFile(from: string, to: string, { nlink }: Stats): void {
  mkdirSync(dirname(to), { recursive: true, mode: 0o700 });
  // A file with a second name could later be changed through it.
  const isLinked = nlink === 1 ? tryToLink(from, to) : false;
  if (!isLinked) copyFileSync(from, to, constants.COPYFILE_FICLONE);
}

function tryToLink(from: string, to: string): boolean {
  try {
    linkSync(from, to);
    return true;
  } catch (error) {
    if (NO_LINKS.includes((error as NodeJS.ErrnoException).code ?? "")) return false;
    throw error;
  }
}

/**
 * Copies the kept files back, for a run that continues in a new worktree. They were built from other sources, so they get
 * a time from before the worktree's were checked out. They may also name the worktree that they were made in.
 */
export function restoreIgnoredFiles(request: { directory: string; root: string; slot: string }): void {
  const { directory, root, slot } = request;
  if (!statsOf(directory)) return;
  const { mtime } = statSync(slotPaths(slot).owner);
  cpSync(directory, root, { recursive: true, mode: constants.COPYFILE_FICLONE });
  walk(directory, (path, entry) => {
    if (!entry.isFile()) return true;
    const file = join(root, path);
    const stats = statSync(file);
    if (stats.size <= LARGEST_TEXT_BYTES) {
      const earlier = new Set(otherWorktreesIn(readFileSync(file, "utf8"), root));
      redirectText(file, stats, new Redirects([...earlier].map((from) => ({ from, to: root }))));
    }
    utimesSync(file, mtime, mtime);
    return false;
  });
}

/** Whether a folder holds dependencies. `target` (Maven's reports) and a nested `vendor` count as output instead. */
function holdsPackages(path: string): boolean {
  const name = posix.basename(path);
  return name === "vendor" ? path === name : name !== "target" && isDependencyDirectory(name);
}

function findCandidates({ root, slot, ignored, changedFiles, commandTimes = [] }: KeepRequest): Candidate[] {
  const isSaved = new Set(changedFiles);
  const found: Candidate[] = [];
  let copies: Map<string, Copy> | undefined;
  const isDuringCommand = (time: number): boolean => commandTimes.some(([start, end]) => time >= start && time <= end);
  // A file that the agent made is kept even if the verify command then edits it. Some file systems have no birth time.
  const isFromOurCommand = ({ birthtimeMs, ctimeMs }: Stats, wasCopied: boolean): boolean =>
    isDuringCommand(ctimeMs) && (wasCopied || !birthtimeMs || isDuringCommand(birthtimeMs));
  const visit = (path: string): void => {
    if (isCache(posix.basename(path)) || isSaved.has(path)) return;
    const stats = statsOf(`${root}/${path}`);
    if (stats?.isDirectory() && !holdsPackages(path)) {
      const names = readdirSync(`${root}/${path}`);
      if (names.some((name) => NOT_OUTPUT.includes(name))) return;
      for (const name of names) visit(`${path}/${name}`);
    } else if (stats?.isFile()) {
      // The manifest can be large, and most runs leave no file to look up in it.
      copies ??= byPath(slot ? readManifest(slotPaths(slot).manifest).copies : []);
      const copy = copies.get(path);
      if (!isUnchangedCopy(copy, stats) && !isFromOurCommand(stats, !!copy)) found.push({ path, stats });
    }
  };
  for (const path of ignored) if (!foldersOf(path).some(holdsPackages)) visit(path);
  return found;
}
