// Turns the files on disk into git trees and back. It works on copies of the index, and never changes the real one.

import type { Stats } from "node:fs";
import { cp, stat } from "node:fs/promises";
import { join } from "node:path";
import type { FileSnapshot } from "../domain/changes/worktree.ts";
import { fileAt } from "./checkout/exact-files.ts";
import { encodePath, foldersOf } from "./file-names.ts";
import { type Git, nulSeparated, withScratchIndex } from "./git.ts";

const MOST_REMEMBERED = 256;

/** Index versions known to have no assume-unchanged or skip-worktree flags. A run reads the same few repeatedly. */
const unflaggedIndexes = new Set<string>();

export interface Status {
  paths: string[];
  /** Untracked repositories inside the tree. Git would record only their commit, or refuse if they have none. */
  repositories: string[];
}

interface SnapshotOptions {
  /** A directory to leave out. */
  skip?: string;
  /** Paths that are about to be changed. The files there are included, even if git ignores them. */
  evenIfIgnored?: string[];
}

export async function gitStatus(git: Git): Promise<Status> {
  const entries = await git.list([
    "status",
    "--porcelain",
    "-z",
    "--untracked-files=all",
    "--no-renames",
    "--ignore-submodules=dirty",
  ]);
  const paths = entries.map((entry) => entry.slice("XY ".length));
  return { paths, repositories: paths.filter((path) => path.endsWith("/")) };
}

/** Snapshots every file that git does not ignore, as it is on disk. */
export function currentFiles(git: Git, options: SnapshotOptions = {}): Promise<FileSnapshot> {
  return withIndexCopy(git, async (copy) => stageFiles(copy, await gitStatus(copy), options));
}

/** Returns HEAD, or a new commit on top of it if there is uncommitted work. */
export function commitCurrentFiles(git: Git, message: string, options: SnapshotOptions): Promise<string> {
  return withIndexCopy(git, async (copy) => {
    const [status, names] = await Promise.all([gitStatus(copy), git.run(["rev-parse", "HEAD", "HEAD^{tree}"])]);
    const [head = "", headTree] = names.split("\n");
    if (status.paths.length === 0) return head;
    const { tree } = await stageFiles(copy, status, options);
    return tree === headTree ? head : git.commit(tree, [head], message);
  });
}

/** Brings a copy of the index up to date with the files. */
export async function stageFiles(
  copy: Git,
  { paths, repositories }: Status,
  { skip, evenIfIgnored = [] }: SnapshotOptions = {},
): Promise<FileSnapshot> {
  const skipped = skip && paths.some((path) => path.startsWith(skip)) ? [skip, ...repositories] : repositories;
  if (paths.length > 0) await addAll(copy, skipped);
  if (evenIfIgnored.length > 0) await addIgnored(copy, evenIfIgnored);
  return { tree: await copy.writeTree(), repositories };
}

export async function addAll(git: Git, skipped: string[] = []): Promise<void> {
  const input = nulSeparated([".", ...skipped.map((path) => `:(exclude,literal)${path}`)]);
  await git.run(["add", "--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"], { input });
}

/** Calls `work` with a copy of the index. Unlike a new index, a copy lets git skip reading unchanged files. */
export function withIndexCopy<T>(git: Git, work: (copy: Git, file: string) => Promise<T>): Promise<T> {
  return withScratchIndex(git, async (copy, directory) => {
    const index = await git.indexFile();
    const file = join(directory, "index");
    // Keep the timestamp: git compares it with the entries' times to detect an edit made in the same instant.
    // If there is no index to copy, one from HEAD gives the same result, only more slowly.
    await cp(index, file, { preserveTimestamps: true }).catch(() => copy.run(["read-tree", "HEAD"]));
    const { size, mtimeMs } = await stat(file);
    const version = `${index} ${size} ${mtimeMs}`;
    if (!unflaggedIndexes.has(version)) {
      const hadFlags = await clearIndexFlags(copy);
      if (!hadFlags) rememberUnflagged(version);
    }
    return work(copy, file);
  });
}

function rememberUnflagged(version: string): void {
  if (unflaggedIndexes.size === MOST_REMEMBERED) unflaggedIndexes.clear();
  unflaggedIndexes.add(version);
}

/**
 * Clears the assume-unchanged and skip-worktree flags, which hide edits from git. A file that a sparse checkout leaves
 * out keeps its flag, so that it does not look deleted. Resolves to whether any file had a flag.
 */
async function clearIndexFlags(git: Git): Promise<boolean> {
  const entries = await git.run(["ls-files", "-v", "-z"]);
  const assumed = entries.match(/(?<=(?:^|\0)[a-z] )[^\0]+/g) ?? [];
  await git.updateIndex("--no-assume-unchanged", assumed);
  const skipped = new Set(entries.match(/(?<=(?:^|\0)[Ss] )[^\0]+/g));
  if (skipped.size === 0) return assumed.length > 0;
  await git.updateIndex("--no-skip-worktree", [...skipped]);
  const leftOut = (await git.list(["ls-files", "--deleted", "-z"])).filter((path) => skipped.has(path));
  await git.updateIndex("--skip-worktree", leftOut);
  return true;
}

async function addIgnored(git: Git, paths: string[]): Promise<void> {
  const known = Map.groupBy(await git.list(["ls-files", "-z"]), (path) => path.toLowerCase());
  const statsOf = (path: string): Stats | undefined => fileAt(encodePath(join(git.cwd, path)));
  const found = [...new Set(paths)].filter((path) => {
    const spellings = known.get(path.toLowerCase()) ?? [];
    const stats = spellings.includes(path) ? undefined : statsOf(path);
    // On a case-insensitive disk, a tracked file is also found under another spelling of its name.
    const isKnown = (): boolean => spellings.some((other) => statsOf(other)?.ino === stats?.ino);
    return stats && !isKnown() && !foldersOf(path).some(statsOf);
  });
  await git.configured("core.ignoreCase=false").updateIndex("--add", found);
}

/** Writes these files of a tree as a checkout would, through git's filters. By default they go to the working tree. */
export function checkOutFiles(git: Git, tree: string, paths: string[], directory?: string): Promise<void> {
  return withScratchIndex(git.configured("core.ignoreCase=false"), async (scratch) => {
    if (paths.length === 0) return;
    await scratch.run(["read-tree", tree]);
    const place = directory === undefined ? "--force" : `--prefix=${directory}/`;
    await scratch.run(["checkout-index", place, "-z", "--stdin"], { input: nulSeparated(paths) });
  });
}
