import { cp, lstat, stat } from "node:fs/promises";
import { join } from "node:path";
import type { FileSnapshot } from "../domain/checkout.ts";
import { ignore } from "../shared/errors.ts";
import { type Difference, type Git, MODES, nulSeparated, withScratchIndex } from "./git.ts";

const MOST_REMEMBERED = 256;

/** Versions of indexes in which no file is marked as unchanged. A run reads the same few several times. */
const unmarkedIndexes = new Set<string>();

export interface Status {
  paths: string[];
  /** Untracked repositories inside the tree. Git would record only their commit, or refuse if they have none. */
  repositories: string[];
}

interface Scope {
  /** A directory to leave out. */
  skip?: string;
  /** Changes that are about to be made. Whatever file one would replace is included. */
  evenIfIgnored?: Difference[];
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

/** Everything that is not ignored, as it is on disk. */
export function currentFiles(git: Git, scope: Scope = {}): Promise<FileSnapshot> {
  return withIndexCopy(git, async (copy) => stageFiles(copy, await gitStatus(copy), scope));
}

/** HEAD, or a commit on top of it with the uncommitted work. */
export function commitCurrentFiles(git: Git, message: string, scope: Scope): Promise<string> {
  return withIndexCopy(git, async (copy) => {
    const [status, names] = await Promise.all([gitStatus(copy), git.run(["rev-parse", "HEAD", "HEAD^{tree}"])]);
    const [head = "", headTree] = names.split("\n");
    const tree = status.paths.length > 0 ? (await stageFiles(copy, status, scope)).tree : headTree;
    return !tree || tree === headTree ? head : git.commit(tree, [head], message);
  });
}

/** Brings a copy of the index up to date with the files. */
export async function stageFiles(
  copy: Git,
  { paths, repositories }: Status,
  { skip, evenIfIgnored = [] }: Scope = {},
): Promise<FileSnapshot> {
  const skipped = skip && paths.some((path) => path.startsWith(skip)) ? [skip, ...repositories] : repositories;
  if (paths.length > 0) await addAll(copy, skipped);
  if (evenIfIgnored.length > 0) await addIgnored(copy, evenIfIgnored);
  return { tree: await copy.run(["write-tree"]), repositories };
}

export async function addAll(git: Git, skipped: string[] = []): Promise<void> {
  const input = nulSeparated([".", ...skipped.map((path) => `:(exclude,literal)${path}`)]);
  await git.run(["add", "--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"], { input });
}

/** Leaves the real index alone. A copy knows which files are unchanged, so git need not read them all again. */
export function withIndexCopy<T>(git: Git, work: (copy: Git, file: string) => Promise<T>): Promise<T> {
  return withScratchIndex(git, async (copy, directory) => {
    const [index, file] = [await git.indexFile(), join(directory, "index")];
    // Git compares the index's own time with its entries', to catch an edit made in the same instant.
    await cp(index, file, { preserveTimestamps: true }).catch(() => copy.run(["read-tree", "HEAD"]));
    const { size, mtimeMs } = await stat(file);
    const version = `${index} ${size} ${mtimeMs}`;
    if (!unmarkedIndexes.has(version) && !(await watchEveryFile(copy))) {
      if (unmarkedIndexes.size === MOST_REMEMBERED) unmarkedIndexes.clear();
      unmarkedIndexes.add(version);
    }
    return work(copy, file);
  });
}

/**
 * Git never looks at a file that is marked, so this removes the marks. A file that a sparse checkout leaves out keeps its
 * mark, since it was not deleted. Resolves to whether any file had one.
 */
async function watchEveryFile(git: Git): Promise<boolean> {
  const entries = await git.run(["ls-files", "-v", "-z"]);
  const mark = async (flag: string, paths: string[]): Promise<unknown> =>
    paths.length > 0 && git.run(["update-index", flag, "-z", "--stdin"], { input: nulSeparated(paths) });
  const assumed = entries.match(/(?<=(?:^|\0)[a-z] )[^\0]+/g) ?? [];
  await mark("--no-assume-unchanged", assumed);
  const skipped = new Set(entries.match(/(?<=(?:^|\0)[Ss] )[^\0]+/g));
  if (skipped.size === 0) return assumed.length > 0;
  await mark("--no-skip-worktree", [...skipped]);
  const missing = await git.list(["ls-files", "--deleted", "-z"]);
  await mark(
    "--skip-worktree",
    missing.filter((path) => skipped.has(path)),
  );
  return true;
}

async function addIgnored(git: Git, differences: Difference[]): Promise<void> {
  // Where letter case does not count, a file that is renamed by case alone would be found under both names.
  const known = new Set((await git.list(["ls-files", "-z"])).map((path) => path.toLowerCase()));
  const found: string[] = [];
  for (const { path, after } of differences) {
    if (after.mode === MODES.absent || known.has(path.toLowerCase())) continue;
    if ((await lstat(join(git.cwd, path)).catch(ignore))?.isDirectory() === false) found.push(path);
  }
  if (found.length > 0) await git.run(["update-index", "--add", "-z", "--stdin"], { input: nulSeparated(found) });
}
