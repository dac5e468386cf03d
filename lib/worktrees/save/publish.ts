// A run starts from a commit of the user's uncommitted files. `git push --all` would publish those, so no branch may hold
// that commit. The run's real history is kept under a private ref, and its branch gets a copy on top of the user's HEAD.
// This file makes that copy, and brings back what the user later commits on top of it.

import type { SavedWork } from "../../domain/changes/worktree.ts";
import { decodePath } from "../../git/file-names.ts";
import { type Difference, type Git, MODES } from "../../git/git.ts";
import { ORIGINALS_SUBJECT } from "../own-commits.ts";
import { branchRef } from "../refs.ts";

interface HistoryToCopy {
  tips: string[];
  /** The commits after this one are copied. */
  base: string;
  /** The copies go on top of this one. */
  onto: string;
  /** No copy adds a file at one of these paths. */
  leftOut: Set<string>;
}

/**
 * Copies a run's commits. A copy has the files of `onto`, except for those that the run has changed. Resolves to the
 * copy of each commit that needed one.
 */
export async function copyHistory(git: Git, history: HistoryToCopy): Promise<Map<string, string>> {
  const { tips, base, onto, leftOut } = history;
  const [skippedCommits, runsCommits, ignoredInBase] = await Promise.all([
    linesOf(git, ["rev-list", base, `^${onto}`]),
    linesOf(git, ["rev-list", "--topo-order", "--reverse", ...tips, `^${base}`, "--not", "--remotes"]),
    originalsBetween(git, onto, base),
  ]);
  const copies = new Map(skippedCommits.map((commit) => [commit, onto]));
  for (const commit of runsCommits) {
    const original = await readCommit(git, commit);
    const parents = [...new Set(original.parents.map((parent) => copies.get(parent) ?? parent))];
    const removals = await removalsOf(git, leftOut, base, commit);
    const hasNewParents = parents.join() !== original.parents.join();
    const needsCopy = hasNewParents || removals.length > 0 || (await holdsUncommittedFiles(git, commit, history));
    if (!needsCopy) continue;
    const only = (path: string): boolean => !ignoredInBase.includes(path);
    const tree = await git.treeWith(await treeWithChanges(git, onto, { from: base, to: commit, only }), removals);
    copies.set(commit, await writeCommit(git, tree, { ...original, parents }));
  }
  return copies;
}

/** The commit with all of a run's saved work, and whatever the user has added to its branch since. */
export async function resolveWork(git: Git, work: SavedWork): Promise<string> {
  const { base, saved, published } = work;
  const tip = await git.resolve(branchRef(work));
  if (!published || !saved) return tip ?? saved ?? base;
  if (!tip || tip === published) return saved;
  const tree = await treeWithChanges(git, saved, { from: published, to: tip });
  return git.commit(tree, [saved, tip], "Add the commits from the branch");
}

/** The tree of `onto`, with each file that differs between `from` and `to` as it is in `to`. */
export async function treeWithChanges(
  git: Git,
  onto: string,
  { from, to, only = () => true }: { from: string; to: string; only?: (path: string) => boolean },
): Promise<string> {
  const taken = (await git.differences(from, to)).filter(({ path }) => only(path));
  // With nothing to change, `treeWith` would give back the commit and not its tree.
  if (taken.length === 0) return git.run(["rev-parse", `${onto}^{tree}`]);
  return git.treeWith(onto, taken);
}

/** The ignored files that the commits from `head` to `base` hold the user's versions of. */
async function originalsBetween(git: Git, head: string, base: string): Promise<string[]> {
  const format = ["-z", "--name-only", "--no-renames", "--format=", "--no-show-signature"];
  const commits = [`--grep=^${ORIGINALS_SUBJECT}$`, base, `^${head}`];
  return (await git.list(["log", ...format, ...commits, "--"], { encoding: "latin1" })).map(decodePath);
}

/** The edits to a tree that take out those of the paths which `commit` adds to `base`. */
async function removalsOf(
  git: Git,
  paths: Set<string>,
  base: string,
  commit: string,
): Promise<Pick<Difference, "path" | "after">[]> {
  if (paths.size === 0) return [];
  return (await git.differences(base, commit))
    .filter(({ path, before }) => paths.has(path) && before.mode === MODES.absent)
    .map(({ path, before }) => ({ path, after: before }));
}

/** After an amend or a reset, a commit may have the user's uncommitted files although `base` is not in its history. */
async function holdsUncommittedFiles(git: Git, commit: string, { base, onto }: HistoryToCopy): Promise<boolean> {
  const quoting = git.configured("core.quotePath=true");
  const diff = ["diff-tree", "-r", "--name-only", "--no-renames"];
  const changedByRun = new Set(await linesOf(quoting, [...diff, base, commit]));
  const uncommitted = await linesOf(quoting, [...diff, "--diff-filter=d", onto, base]);
  return uncommitted.some((path) => !changedByRun.has(path));
}

interface Commit {
  parents: string[];
  /** The header's lines that name the author and the committer, with their times. */
  people: string[];
  message: string;
}

async function readCommit(git: Git, commit: string): Promise<Commit> {
  const [header = "", ...paragraphs] = (await git.run(["cat-file", "commit", commit])).split("\n\n");
  return {
    parents: header.match(/(?<=^parent ).*/gm) ?? [],
    people: header.match(/^(author|committer) .*/gm) ?? [],
    message: paragraphs.join("\n\n"),
  };
}

function writeCommit(git: Git, tree: string, { parents, people, message }: Commit): Promise<string> {
  const header = [`tree ${tree}`, ...parents.map((parent) => `parent ${parent}`), ...people].join("\n");
  return git.run(["hash-object", "-t", "commit", "-w", "--stdin"], { input: `${header}\n\n${message}\n` });
}

async function linesOf(git: Git, args: string[]): Promise<string[]> {
  return (await git.run(args)).split("\n").filter(Boolean);
}
