// Recognises the user's ignored files among the paths that a run changes.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { foldersOf } from "../../git/file-names.ts";
import { Git } from "../../git/git.ts";
import { runFileTask } from "./client.ts";
import { listIgnored } from "./listing.ts";

const CHECKS_BETWEEN_YIELDS = 500;

/** Those of the paths at which the checkout has something that git ignores. */
export async function ignoredAmong(git: Git, paths: string[]): Promise<string[]> {
  const present: string[] = [];
  for (const [at, path] of paths.entries()) {
    if (at % CHECKS_BETWEEN_YIELDS === 0) await nextTurn();
    if (existsSync(join(git.cwd, path))) present.push(path);
  }
  if (present.length === 0) return [];
  const ignored = new Set(await listIgnored(git));
  return present.filter((path) => [path, ...foldersOf(path)].some((name) => ignored.has(name)));
}

/** The user's ignored files that any of the run's commits adds, as `git add -A` does once `.gitignore` is rewritten. */
export async function committedIgnoredFiles(git: Git, worktree: Worktree, saved: string): Promise<Set<string>> {
  const { base, slot, root, rootId, source = root } = worktree;
  if (saved === base) return new Set();
  const format = ["--format=", "--name-only", "-z", "--no-renames", "--no-show-signature", "--diff-filter=A"];
  const commits = ["--root", "--diff-merges=separate", saved, `^${base}`, "--not", "--remotes"];
  const paths = [...new Set(await git.list(["log", ...format, ...commits, "--"]))];
  if (paths.length === 0) return new Set();
  const copies = slot ? await runFileTask("findCopies", { slot, paths }) : [];
  // The manifest lacks a file that an earlier run of this task committed. A parent run's worktree may be gone by now.
  const ignored = rootId ? [] : await ignoredAmong(new Git(source), paths);
  return new Set([...copies, ...ignored]);
}
