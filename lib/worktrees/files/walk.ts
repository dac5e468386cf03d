import { chmodSync, type Dirent, lstatSync, readdirSync, rmSync, type Stats } from "node:fs";
import { join } from "node:path";

/** Files to copy, by their path in the copy, with forward slashes. A directory comes before its contents. */
export type FilesToCopy = Map<string, { source: string; stats: Stats }>;

/** Visits every entry below the root, by its relative path. It enters a directory when `visit` returns true. */
export function walk(root: string, visit: (path: string, entry: Dirent) => boolean, folder = ""): void {
  for (const entry of readdirSync(`${root}/${folder}`, { withFileTypes: true })) {
    const path = folder + entry.name;
    if (visit(path, entry) && entry.isDirectory()) walk(root, visit, `${path}/`);
  }
}

/** The result of `lstat`, or undefined if the path does not exist. */
export function statsOf(path: string): Stats | undefined {
  return lstatSync(path, { throwIfNoEntry: false });
}

/** Removes a path without following links. It also removes read-only directories, such as those that Go makes. */
export function removePath(path: string): void {
  const remove = (): void => rmSync(path, { recursive: true, force: true, maxRetries: 3 });
  try {
    remove();
  } catch (error) {
    if (!statsOf(path)?.isDirectory()) throw error;
    chmodSync(path, 0o700);
    walk(path, (inner, entry) => {
      if (entry.isDirectory()) chmodSync(join(path, inner), 0o700);
      return true;
    });
    remove();
  }
}
