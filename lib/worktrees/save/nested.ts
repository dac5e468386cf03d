// Repositories inside a worktree. A commit records only their commit IDs, so their files need separate handling. One that
// the agent made becomes a plain folder, and its `.git` moves to the run's folder. Work in any other cannot be saved, and
// makes us keep the worktree.

import { existsSync } from "node:fs";
import { mkdir, readdir, rename, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { type Difference, Git, MODES } from "../../git/git.ts";
import { gitStatus } from "../../git/snapshot.ts";
import { unlessMissing } from "../../shared/errors.ts";

/** Turns repositories into plain folders, by moving their `.git` away. `index` then no longer lists them. */
export async function flattenRepositories(
  index: Git,
  repositories: string[],
  options: { historiesTo: string; except: string[] },
): Promise<void> {
  let hasFlattened = false;
  for (const path of repositories.filter((path) => !options.except.includes(path))) {
    const gitDir = join(index.cwd, path, ".git");
    const stats = await stat(gitDir).catch(unlessMissing);
    if (!stats?.isDirectory()) continue;
    const destination = unusedDestination(options.historiesTo, path);
    await mkdir(destination, { recursive: true, mode: 0o700 });
    await rename(gitDir, join(destination, ".git"));
    await index.updateIndex("--force-remove", [path.replace(/\/$/, "")]);
    hasFlattened = true;
  }
  // A flattened repository may contain further repositories, which git can see only now.
  if (hasFlattened) await flattenRepositories(index, (await gitStatus(index)).repositories, options);
}

/** A resumed run may make a repository at the same path again. Its history then goes under `repositories-2`, and so on. */
function unusedDestination(folder: string, path: string): string {
  let destination = join(folder, "repositories", path);
  for (let number = 2; existsSync(join(destination, ".git")); number++)
    destination = join(folder, `repositories-${number}`, path);
  return destination;
}

export function newSubmodules(changes: Difference[]): string[] {
  return changes
    .filter(({ before, after }) => after.mode === MODES.submodule && before.mode !== MODES.submodule)
    .map(({ path }) => path);
}

/** The nested repositories with uncommitted or unpushed work, which would be lost if the worktree were removed. */
export async function submodulesWithWork(
  git: Git,
  worktree: Worktree,
  { base, changes }: { base: string; changes: Difference[] },
): Promise<string[]> {
  const startCommits = await submodulesOf(git, base);
  const noLongerSubmodules = new Set(
    changes.filter(({ after }) => after.mode !== MODES.submodule).map(({ path }) => path),
  );
  const paths = [
    ...[...startCommits.keys()].filter((path) => !noLongerSubmodules.has(path)),
    ...newSubmodules(changes),
    ...(worktree.setUp?.repositories ?? []),
  ];
  const found: string[] = [];
  for (const path of paths) {
    const submodule = new Git(join(worktree.path, path)).confinedTo(worktree.sandbox);
    if (await hasWork(submodule, startCommits.get(path))) found.push(path);
  }
  return found;
}

/** The commit of each of a tree's submodules, by its path. */
async function submodulesOf(git: Git, tree: string): Promise<Map<string, string>> {
  const commits = new Map<string, string>();
  for (const entry of await git.list(["ls-tree", "-r", "-d", "-z", tree])) {
    const [mode, , commit = ""] = entry.split(/[ \t]/);
    if (mode === MODES.submodule) commits.set(entry.slice(entry.indexOf("\t") + 1), commit);
  }
  return commits;
}

async function hasWork(submodule: Git, startCommit: string | undefined): Promise<boolean> {
  const isEmpty = !existsSync(submodule.cwd) || (await readdir(submodule.cwd)).length === 0;
  if (isEmpty) return false;
  // Git sees no file in the folder of a submodule that was never initialised.
  if (!existsSync(join(submodule.cwd, ".git"))) return true;
  const known = ["--remotes", "--tags", ...(startCommit ? [startCommit] : [])];
  const unpushed = await submodule.run([
    "rev-list",
    "--max-count=1",
    "--ignore-missing",
    "--all",
    "HEAD",
    "--not",
    ...known,
  ]);
  if (unpushed) return true;
  return (
    (await submodule.run(["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"])) !== ""
  );
}
