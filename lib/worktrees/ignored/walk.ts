import { chmodSync, type Dirent, lstatSync, readdirSync, rmSync, type Stats } from "node:fs";
import { join } from "node:path";
import { decodePath, encodePath } from "../../git/file-names.ts";

type Entry = Dirent<string | Buffer>;

/** Files to copy, by their path in the copy, with forward slashes. A directory comes before its contents. */
export type FilesToCopy = Map<string, { source: string; stats: Stats }>;

/** Visits every entry below the root, by its relative path. It enters a directory when `visit` returns true. */
export function walk(root: string, visit: (path: string, entry: Entry) => boolean, folder = ""): void {
  for (const entry of entriesIn(encodePath(`${root}/${folder}`))) {
    const { name } = entry;
    const path = folder + (typeof name === "string" ? name : decodePath(name.toString("latin1")));
    if (visit(path, entry) && entry.isDirectory()) walk(root, visit, `${path}/`);
  }
}

/** The relative path of every entry below the root. A directory comes before its contents. */
export function pathsBelow(root: string): string[] {
  const paths: string[] = [];
  walk(root, (path) => {
    paths.push(path);
    return true;
  });
  return paths;
}

/** Everything below the root, as files to copy. */
export function filesBelow(root: string): FilesToCopy {
  const files: FilesToCopy = new Map();
  for (const path of pathsBelow(root)) {
    const source = `${root}/${path}`;
    files.set(path, { source, stats: lstatSync(source) });
  }
  return files;
}

/** Node garbles a name that is not UTF-8, so a directory that may have one is read again as bytes. */
function entriesIn(directory: string | Buffer): Entry[] {
  const entries = readdirSync(directory, { withFileTypes: true });
  const isGarbled = entries.some(({ name }) => name.includes("\ufffd"));
  return isGarbled ? readdirSync(directory, { withFileTypes: true, encoding: "buffer" }) : entries;
}

/** The result of `lstat`, or undefined if the path does not exist. */
export function statsOf(path: string): Stats | undefined {
  return lstatSync(path, { throwIfNoEntry: false });
}

/** Removes a path without following links. It also removes read-only directories, such as those that Go makes. */
export function removePath(path: string): void {
  const remove = (): void => rmSync(encodePath(path), { recursive: true, force: true, maxRetries: 3 });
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
