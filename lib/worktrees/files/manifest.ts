// A manifest records the version of each file that was copied, and of its copy. A later look at both shows what has
// changed without reading any file.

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

/** No program can change a file and keep its ctime. The inode tells a file from another that was moved in its place. */
export function versionOf(stats: Stats | undefined): number {
  return stats ? stats.ctimeMs + stats.ino : 0;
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

/** Those of the paths that were copied into the worktree, and that nobody has changed since. */
export function findUnchangedCopies({ slot, root, paths }: { slot: string; root: string; paths: string[] }): string[] {
  const wanted = new Set(paths);
  return readManifest(slotPaths(slot).manifest)
    .copies.filter(([path, , version]) => wanted.has(path) && version === versionOf(statsOf(`${root}/${path}`)))
    .map(([path]) => path);
}

/**
 * For each of these directories in which nothing has changed on either side, its entries in the manifest. This is the
 * usual case, and it costs less than half of listing both sides.
 */
export function findIntactDirectories(
  { copies }: Manifest,
  directories: string[],
  [source, root]: [source: string, root: string],
): Map<string, Copy[]> {
  const [candidates, intact] = [new Set(directories), new Map<string, Copy[]>()];
  const isUnchanged = ([path, sourceVersion, version]: Copy): boolean =>
    version === versionOf(statsOf(`${root}/${path}`)) && sourceVersion === versionOf(statsOf(`${source}/${path}`));
  for (let at = 0, end = 1; at < copies.length; at = end++) {
    const [directory] = copies[at] as Copy;
    if (!candidates.has(directory)) continue;
    const prefix = `${directory}/`;
    while (copies[end]?.[0].startsWith(prefix)) end++;
    const entries = copies.slice(at, end);
    if (entries.length > 1 && entries.every(isUnchanged)) intact.set(directory, entries);
  }
  return intact;
}

export function isInManifest({ slot, path }: { slot: string; path: string }): boolean {
  return readManifest(slotPaths(slot).manifest).copies.some(([copied]) => copied === path);
}
