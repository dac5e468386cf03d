// Repositories inside a worktree. A commit records only their commit IDs, so their files need separate handling.

import { existsSync } from "node:fs";
import { mkdir, readdir, rename, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { Git, MODES, nulSeparated } from "../../git/git.ts";
import { gitStatus } from "../../git/snapshot.ts";
import { ignore } from "../../shared/errors.ts";

/** The paths of a tree's submodules, and the commit of each. */
export async function submodulesOf(git: Git, tree: string): Promise<Map<string, string>> {
  const entries = (await git.list(["ls-tree", "-r", "-d", "-z", tree])).filter((entry) =>
    entry.startsWith(MODES.submodule),
  );
  return new Map(entries.map((entry) => [entry.slice(entry.indexOf("\t") + 1), entry.split(/[ \t]/)[2] as string]));
}

/** Turns repositories that the agent made into plain directories. Their histories move to the run's folder. */
export async function flatten(git: Git, repositories: string[], folder: string, except: string[]): Promise<void> {
  let moved = false;
  for (const path of repositories.filter((path) => !except.includes(path))) {
    const history = join(git.cwd, path, ".git");
    if (!(await stat(history).catch(ignore))?.isDirectory()) continue;
    await mkdir(join(folder, "repositories", path), { recursive: true, mode: 0o700 });
    await rename(history, join(folder, "repositories", path, ".git"));
    await git.run(["update-index", "--force-remove", "-z", "--stdin"], {
      input: nulSeparated([path.replace(/\/$/, "")]),
    });
    moved = true;
  }
  // A flattened repository may contain further repositories, which git can see only now.
  if (moved) await flatten(git, (await gitStatus(git)).repositories, folder, except);
}

/** The submodules with uncommitted or unpushed work, which would be lost if the worktree were removed. */
export async function submodulesWithWork(
  { path: worktree, sandbox }: Worktree,
  paths: string[],
  atStart: Map<string, string>,
): Promise<string[]> {
  const found: string[] = [];
  for (const path of paths) {
    const directory = join(worktree, path);
    if (!existsSync(directory) || (await readdir(directory)).length === 0) continue;
    if (
      !existsSync(join(directory, ".git")) ||
      (await hasWork(new Git(directory).confinedTo(sandbox), atStart.get(path)))
    )
      found.push(path);
  }
  return found;
}

async function hasWork(git: Git, start: string | undefined): Promise<boolean> {
  const unpushed = await git.run([
    "rev-list",
    "--max-count=1",
    "--ignore-missing",
    "--all",
    "HEAD",
    "--not",
    "--remotes",
    "--tags",
    ...(start ? [start] : []),
  ]);
  return (
    unpushed !== "" ||
    (await git.run(["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"])) !== ""
  );
}
