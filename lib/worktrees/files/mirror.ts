import { lstatSync } from "node:fs";
import { posix } from "node:path";
import { messageOf } from "../../../protocol/errors.ts";
import { type Copier, copyEntry } from "./copy.ts";
import { type Manifest, readManifest, versionOf, writeManifest } from "./manifest.ts";
import { type Listing, removePath, walk } from "./walk.ts";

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

/**
 * Makes the untracked files of a directory equal to the listing. It removes whatever else is there, and copies only the
 * files that have changed on either side since the manifest was written. Returns warnings.
 */
export function mirror(
  wanted: Listing,
  copier: (source: string) => Copier,
  { root, manifestFile, tracked }: { root: string; manifestFile: string; tracked: TrackedFiles },
): string[] {
  const known = readManifest(manifestFile);
  const manifest: Manifest = new Map();
  const folders = new Set(["."]);
  walk(root, (path, entry) => {
    const [source, versions] = [wanted.get(path)?.stats, known.get(path)];
    if (tracked.hasFile(path)) return false;
    if (entry.isDirectory() && (source?.isDirectory() || tracked.hasFolder(path))) {
      if (source && versions) manifest.set(path, versions);
      return !!folders.add(path);
    }
    const file = `${root}/${path}`;
    if (source && versions?.[0] === versionOf(source) && versions[1] === versionOf(lstatSync(file)))
      manifest.set(path, versions);
    else removePath(file);
    return false;
  });

  const warnings: string[] = [];
  const kept = manifest.size;
  for (const [path, { source, stats }] of wanted) {
    // Where the worktree has a tracked link in place of a directory, a copy would land outside.
    if (manifest.has(path) || folders.has(path) || tracked.hasFile(path) || !folders.has(posix.dirname(path))) continue;
    const destination = `${root}/${path}`;
    try {
      copyEntry(source, stats, path, copier(source));
      manifest.set(path, [versionOf(stats), versionOf(lstatSync(destination))]);
      if (stats.isDirectory()) folders.add(path);
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code === "EACCES") warnings.push(`${path} was not copied into the worktree: ${messageOf(error)}.`);
      // The user's own tools may delete a file at any moment.
      else if (code !== "ENOENT") throw error;
    }
  }
  if (manifest.size !== kept || known.size !== kept) writeManifest(manifestFile, manifest);
  return warnings;
}

/** On macOS and Windows, the disk may spell a name differently from git's index. */
function comparable(path: string): string {
  return process.platform === "linux" ? path : path.normalize().toLowerCase();
}
