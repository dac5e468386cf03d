// Git lists an ignored folder without its contents, so a sandbox looks inside for what it must hide or protect.

import { type Dirent, readdirSync } from "node:fs";
import { posix } from "node:path";
import { isCache, isDependencyDirectory, isSecret } from "../file-kinds.ts";

/** Bounds the time that a launch spends in folders of data. The search takes the shallowest folders first. */
const MOST_ENTRIES = 50_000;
/** A repository further down is usually one that a build has fetched, and must be able to delete. */
const REPOSITORY_DEPTH = 2;
const UNREADABLE = ["ENOTDIR", "ENOENT", "EACCES", "EPERM", "ELOOP"];

export interface InsideIgnored {
  secrets: string[];
  gitFolders: string[];
}

/** `ignored` is relative to `root`, and the results are absolute. It enters no dependency or cache, and not `except`. */
export function searchIgnored(request: { root: string; ignored: string[]; except: string }): InsideIgnored {
  const { root, ignored, except } = request;
  const found: InsideIgnored = { secrets: [], gitFolders: [] };
  const folders: string[] = [];
  const visit = (path: string, isDirectory: boolean): void => {
    const name = posix.basename(path);
    const absolute = posix.join(root, path);
    if (name === ".git") {
      if (isDirectory && posix.dirname(path).split("/").length <= REPOSITORY_DEPTH) found.gitFolders.push(absolute);
    } else if (isSecret(name, isDirectory)) found.secrets.push(absolute);
    else if (isDirectory && !isDependencyDirectory(name) && !isCache(name) && absolute !== except) folders.push(path);
  };
  for (const path of ignored) visit(path.replace(/\/$/, ""), path.endsWith("/"));

  let seen = 0;
  // An array's iterator also visits what is added meanwhile.
  for (const folder of folders) {
    const entries = entriesIn(posix.join(root, folder));
    // A virtual environment may have any name, and its certificates look like secrets.
    if (entries.some(({ name }) => name === "pyvenv.cfg")) continue;
    for (const entry of entries) visit(`${folder}/${entry.name}`, entry.isDirectory());
    seen += entries.length;
    if (seen > MOST_ENTRIES) break;
  }
  return found;
}

/** What this process cannot read, a sandboxed command cannot either. */
function entriesIn(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch (error) {
    if (UNREADABLE.includes((error as NodeJS.ErrnoException).code ?? "")) return [];
    throw error;
  }
}
