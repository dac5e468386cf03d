// A manifest records which version of each file was copied, and how the copy looked then. A later look at both sides
// shows what has changed without reading any file.

import { readFileSync, type Stats, writeFileSync } from "node:fs";
import { slotPaths } from "../slot.ts";
import { statsOf } from "./walk.ts";

/** For each path, the version of its source and of its copy. A directory has an entry too. */
export type Manifest = Map<string, [source: string, copy: string]>;

/** No program can change a file and keep its ctime. */
export function versionOf({ ino, ctimeMs }: Stats): string {
  return `${ino}:${ctimeMs}`;
}

/** A manifest that is missing or cut short is empty, so that nothing counts as a known copy. */
export function readManifest(file: string): Manifest {
  try {
    return new Map(JSON.parse(readFileSync(file, "utf8")));
  } catch {
    return new Map();
  }
}

export function writeManifest(file: string, manifest: Manifest): void {
  writeFileSync(file, JSON.stringify([...manifest]));
}

/** Those of the paths that were copied into the worktree, and that nobody has changed since. */
export function findUnchangedCopies({ slot, root, paths }: { slot: string; root: string; paths: string[] }): string[] {
  const manifest = readManifest(slotPaths(slot).manifest);
  return paths.filter((path) => {
    const stats = manifest.has(path) && statsOf(`${root}/${path}`);
    return stats && manifest.get(path)?.[1] === versionOf(stats);
  });
}
