import { cp, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Git, nulSeparated } from "./git.ts";

export interface Status {
  paths: string[];
  /** Untracked repositories inside the tree. Git would record only their commit, or refuse if they have none. */
  repositories: string[];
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

/** The tree of everything that is not ignored, as it is on disk. `skip` is a directory to leave out. */
export async function workingTree(git: Git, skip?: string): Promise<string> {
  const { paths, repositories } = await gitStatus(git);
  if (paths.length === 0) return git.run(["rev-parse", "HEAD^{tree}"]);
  const skipped = skip && paths.some((path) => path.startsWith(skip)) ? [skip, ...repositories] : repositories;
  return withIndexCopy(git, async (copy) => {
    await addAll(copy, skipped);
    return copy.run(["write-tree"]);
  });
}

export async function addAll(git: Git, skipped: string[] = []): Promise<void> {
  const input = nulSeparated([".", ...skipped.map((path) => `:(exclude,literal)${path}`)]);
  await git.run(["add", "--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"], { input });
}

/** Leaves the real index alone. A copy knows which files are unchanged, so git need not read them all again. */
export async function withIndexCopy<T>(git: Git, work: (copy: Git) => Promise<T>): Promise<T> {
  const directory = await mkdtemp(join(tmpdir(), "subagent-index-"));
  try {
    const index = await git.run(["rev-parse", "--path-format=absolute", "--git-path", "index"]);
    const copy = git.with({ GIT_INDEX_FILE: join(directory, "index") });
    // Git compares the index's own time with its entries', to catch an edit made in the same instant.
    await cp(index, join(directory, "index"), { preserveTimestamps: true }).catch(() =>
      copy.run(["read-tree", "HEAD"]),
    );
    return await work(copy);
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}
