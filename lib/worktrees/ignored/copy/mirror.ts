import { chmodSync, lstatSync, mkdirSync } from "node:fs";
import { posix } from "node:path";
import { messageOf } from "../../../shared/errors.ts";
import {
  byPath,
  type Copy,
  hasUnchangedSource,
  isUnchangedCopy,
  readManifest,
  versionOf,
  writeManifest,
} from "../manifest.ts";
import { type FilesToCopy, removePath, statsOf, walk } from "../walk.ts";
import { type Copier, copyEntry } from "./copy.ts";

const UMASK = process.umask();

/** The files that git has checked out, which a mirror leaves alone. */
export class TrackedFiles {
  readonly #files = new Set<string>();
  readonly #folders = new Set<string>();

  constructor(paths: string[]) {
    for (const path of paths.map(comparable)) {
      this.#files.add(path);
      for (let folder = posix.dirname(path); !this.#folders.has(folder); folder = posix.dirname(folder))
        this.#folders.add(folder);
    }
  }

  hasFile(path: string): boolean {
    return this.#files.has(comparable(path));
  }

  hasFolder(path: string): boolean {
    return this.#folders.has(comparable(path));
  }
}

interface Mirror {
  root: string;
  wanted: FilesToCopy;
  /** What was copied last time. */
  known: Copy[];
  /** The paths that must be left unchanged. */
  kept: TrackedFiles;
  copierOf(source: string): Copier;
}

/**
 * Makes the untracked files of a directory equal to the listing. It removes whatever else is there, and copies only the
 * files that have changed on either side since last time.
 */
export function mirror(request: Mirror): { copies: Copy[]; warnings: string[] } {
  return copyMissing(request, removeOutdated(request));
}

/** Mirrors a whole folder outside the worktree, and keeps its manifest in a file. Returns the warnings. */
export function mirrorFolder(wanted: FilesToCopy, copier: Copier, manifest = `${copier.root}.json`): string[] {
  const { root } = copier;
  mkdirSync(root, { recursive: true });
  const known = readManifest(manifest).copies;
  const { copies, warnings } = mirror({ root, wanted, known, kept: new TrackedFiles([]), copierOf: () => copier });
  writeManifest(manifest, { copies });
  return warnings;
}

/** What a mirror's directory has that need not be copied again. */
interface Present {
  files: Map<string, Copy>;
  folders: Set<string>;
}

function removeOutdated({ root, wanted, known, kept }: Mirror): Present {
  const before = byPath(known);
  const present: Present = { files: new Map(), folders: new Set(["."]) };
  resetMode(root, 0o777);
  walk(root, (path, entry) => {
    if (kept.hasFile(path)) return false;
    const sourceStats = wanted.get(path)?.stats;
    const file = `${root}/${path}`;
    if (entry.isDirectory() && (sourceStats?.isDirectory() || kept.hasFolder(path))) {
      resetMode(file, sourceStats && !kept.hasFolder(path) ? sourceStats.mode : 0o777);
      present.folders.add(path);
      return true;
    }
    // Git has already obeyed such a file, so the tracked files may be wrong. The caller starts with an empty slot.
    if (!sourceStats && entry.name === ".gitattributes" && kept.hasFolder(posix.dirname(path)))
      throw new Error(`The files were checked out under ${path}, which an earlier task left.`);
    const copy = before.get(path);
    const isCurrent =
      copy && sourceStats && hasUnchangedSource(copy, sourceStats) && isUnchangedCopy(copy, statsOf(file));
    if (isCurrent) present.files.set(path, copy);
    else removePath(file);
    return false;
  });
  return present;
}

function copyMissing({ root, wanted, kept, copierOf }: Mirror, { files, folders }: Present): ReturnType<typeof mirror> {
  const copies: Copy[] = [];
  const warnings: string[] = [];
  for (const [path, { source, stats }] of wanted) {
    // Where the worktree has a tracked link in place of a directory, a copy would land outside.
    if (kept.hasFile(path) || !folders.has(posix.dirname(path))) continue;
    try {
      if (!files.has(path) && !folders.has(path)) copyEntry(source, stats, path, copierOf(source));
      if (stats.isDirectory()) folders.add(path);
      copies.push(files.get(path) ?? [path, versionOf(stats), 0]);
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code === "EACCES") warnings.push(`${path} was not copied into the worktree: ${messageOf(error)}.`);
      // The user's own tools may delete a file at any moment.
      else if (code !== "ENOENT") throw error;
    }
  }
  // Versions are read last, since a directory's version changes with each file that is copied into it.
  for (const copy of copies) copy[2] ||= versionOf(statsOf(`${root}/${copy[0]}`));
  return { copies, warnings };
}

/** Gives a folder the mode that it would be made with, since a task may have changed it and git does not track it. */
function resetMode(folder: string, requested: number): void {
  const mode = (requested | 0o700) & 0o777 & ~UMASK;
  if (process.platform !== "win32" && (lstatSync(folder).mode & 0o777) !== mode) chmodSync(folder, mode);
}

/** On macOS and Windows, the disk may spell a name differently from git's index. */
function comparable(path: string): string {
  return process.platform === "linux" ? path : path.normalize().toLowerCase();
}
