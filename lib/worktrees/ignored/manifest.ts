// A manifest records the version of each file that was copied, and of its copy. Comparing those versions later shows
// what has changed without reading any file.

import { readFileSync, type Stats, writeFileSync } from "node:fs";
import { slotPaths } from "../slot.ts";
import { statsOf } from "./walk.ts";

/** A file or a directory, by its path in the copy. A directory's version changes when an entry is added or removed. */
export type Copy = [path: string, sourceVersion: number, version: number];

export interface Manifest {
  /** Each directory is followed by its contents. */
  copies: Copy[];
  /** Identifies the rules by which the files were chosen. */
  rules?: string;
}

/** A number that changes with the file: every write updates its ctime, and a file moved there has another inode. */
export function versionOf(stats: Stats | undefined): number {
  return stats ? stats.ctimeMs + stats.ino : 0;
}

/** Whether a file in the worktree is a copy that we made, and has not changed since. */
export function isUnchangedCopy(copy: Copy | undefined, stats: Stats | undefined): boolean {
  if (!copy) return false;
  const [, , version] = copy;
  return version === versionOf(stats);
}

/** Whether the file that a copy was made from has not changed since. */
export function hasUnchangedSource([, sourceVersion]: Copy, sourceStats: Stats | undefined): boolean {
  return sourceVersion === versionOf(sourceStats);
}

/** A manifest that is missing or cut short is empty, so that nothing counts as a known copy. */
export function readManifest(file: string): Manifest {
  try {
    return JSON.parse(readFileSync(file, "utf8"));
  } catch {
    return { copies: [] };
  }
}

export function writeManifest(file: string, manifest: Manifest): void {
  writeFileSync(file, JSON.stringify(manifest));
}

export function byPath(copies: Copy[]): Map<string, Copy> {
  return new Map(copies.map((copy) => [copy[0], copy]));
}

/** Returns the given paths that were copied into the worktree. */
export function findCopies({ slot, paths }: { slot: string; paths: string[] }): string[] {
  const copies = byPath(readManifest(slotPaths(slot).manifest).copies);
  return paths.filter((path) => copies.has(path));
}

/** Returns the given paths that were copied into the worktree and have not changed since. */
export function findUnchangedCopies({ slot, root, paths }: { slot: string; root: string; paths: string[] }): string[] {
  const wanted = new Set(paths);
  return readManifest(slotPaths(slot).manifest)
    .copies.filter(([path, , version]) => wanted.has(path) && version === versionOf(statsOf(`${root}/${path}`)))
    .map(([path]) => path);
}

/**
 * Returns the manifest entries of each given directory in which neither the source nor the copy has changed. That is
 * the usual case, and checking for it costs less than half as much as listing both sides.
 */
export function findIntactDirectories(
  { copies }: Manifest,
  directories: string[],
  { source, root }: { source: string; root: string },
): Map<string, Copy[]> {
  const candidates = new Set(directories);
  const intact = new Map<string, Copy[]>();
  const isUnchanged = ([path, sourceVersion, version]: Copy): boolean =>
    version === versionOf(statsOf(`${root}/${path}`)) && sourceVersion === versionOf(statsOf(`${source}/${path}`));
  let start = 0;
  while (start < copies.length) {
    const [directory] = copies[start] as Copy;
    let end = start + 1;
    if (candidates.has(directory)) {
      const prefix = `${directory}/`;
      while (copies[end]?.[0].startsWith(prefix)) end++;
      const entries = copies.slice(start, end);
      if (entries.length > 1 && entries.every(isUnchanged)) intact.set(directory, entries);
    }
    start = end;
  }
  return intact;
}
