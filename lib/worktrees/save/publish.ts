// A run starts from a commit of the user's uncommitted files. `git push --all` would publish those, so no branch may hold
// that commit. The run's real history is kept under a private ref, and its branch gets a copy on top of the user's HEAD.

import type { SavedWork, Worktree } from "../../domain/changes/worktree.ts";
import { decodePath } from "../../git/file-names.ts";
import { type Git, MODES } from "../../git/git.ts";
import { ignore } from "../../shared/errors.ts";
import { ORIGINALS_SUBJECT, SNAPSHOT_SUBJECT } from "../own-commits.ts";

/** The commit with all of a run's saved work, and whatever the user has added to its branch since. */
export async function resolveWork(git: Git, { branch, base, saved, published }: SavedWork): Promise<string> {
  const tip = await git.resolve(`refs/heads/${branch}`);
  if (!published || !saved) return tip ?? saved ?? base;
  if (!tip || tip === published) return saved;
  return git.commit(await withChanges(git, saved, [published, tip]), [saved, tip], "Add the commits from the branch");
}

/**
 * Copies the commits after `base` onto `head`. A copy has the files of `head`, except for those that the run has changed.
 * No copy adds a file of `leftOut`. Resolves to the copy of each commit that needed one.
 */
export async function copyHistory(
  git: Git,
  tips: string[],
  base: string,
  head: string,
  leftOut: Set<string>,
): Promise<Map<string, string>> {
  const quoting = git.configured("core.quotePath=true");
  const lines = async (...args: string[]): Promise<string[]> => (await quoting.run(args)).split("\n").filter(Boolean);
  const names = ["--name-only", "--no-renames"];
  const [hidden, own, ignored] = await Promise.all([
    lines("rev-list", base, `^${head}`),
    lines("rev-list", "--topo-order", "--reverse", ...tips, `^${base}`, "--not", "--remotes"),
    originalsBetween(git, head, base),
  ]);
  // A commit that was amended or reset has left the base's history, and may still have the user's files.
  const holdsUncommitted = async (commit: string): Promise<boolean> => {
    const changed = new Set(await lines("diff-tree", "-r", ...names, base, commit));
    return (await lines("diff-tree", "-r", ...names, "--diff-filter=d", head, base)).some((path) => !changed.has(path));
  };
  const copies = new Map(hidden.map((commit) => [commit, head]));
  for (const commit of own) {
    const text = await git.run(["cat-file", "commit", commit]);
    const field = (name: string): string[] =>
      text
        .split("\n\n", 1)
        .join()
        .match(new RegExp(`^${name} .*`, "gm")) ?? [];
    const parents = field("parent").map((line) => line.slice("parent ".length));
    const copied = [...new Set(parents.map((parent) => copies.get(parent) ?? parent))];
    const removals = (leftOut.size > 0 ? await git.differences(base, commit) : [])
      .filter(({ path, before }) => leftOut.has(path) && before.mode === MODES.absent)
      .map(({ path, before }) => ({ path, after: before }));
    if (copied.join() === parents.join() && removals.length === 0 && !(await holdsUncommitted(commit))) continue;
    const changed = await withChanges(git, head, [base, commit], (path) => !ignored.includes(path));
    const tree = await git.treeWith(changed, removals);
    const header = [`tree ${tree}`, ...copied.map((parent) => `parent ${parent}`), ...field("(author|committer)")];
    const input = `${header.join("\n")}\n\n${text.split("\n\n").slice(1).join("\n\n")}\n`;
    copies.set(commit, await git.run(["hash-object", "-t", "commit", "-w", "--stdin"], { input }));
  }
  return copies;
}

/**
 * If the agent checks out another commit, the user's uncommitted files vanish from the worktree. That is not a change
 * by the agent, so this takes those files out of `base`. Otherwise applying the run would delete them.
 */
export async function withoutLeftBehind(git: Git, worktree: Worktree, base: string, tree: string): Promise<string> {
  const { base: start = base, head = start } = worktree;
  // The command fails if the run's start is no ancestor, and also if HEAD is a branch with no commit yet.
  if (head === start || (await git.attempt(["merge-base", "--is-ancestor", start, "HEAD"]).catch(ignore))) return base;
  const changed = new Set(await git.changedFiles(base, tree));
  return git.commit(await withChanges(git, base, [start, head], (path) => changed.has(path)), [base], SNAPSHOT_SUBJECT);
}

/** The tree of `onto`, with each file that differs between two other commits as it is in the second. */
async function withChanges(
  git: Git,
  onto: string,
  [from, to]: [from: string, to: string],
  isTaken: (path: string) => boolean = () => true,
): Promise<string> {
  const [tree, differences] = await Promise.all([git.run(["rev-parse", `${onto}^{tree}`]), git.differences(from, to)]);
  const taken = differences.filter(({ path }) => isTaken(path));
  return git.treeWith(tree, taken);
}

/** The ignored files that the commits from `head` to `base` hold the user's versions of. */
async function originalsBetween(git: Git, head: string, base: string): Promise<string[]> {
  const format = ["-z", "--name-only", "--no-renames", "--format=", "--no-show-signature"];
  const commits = [`--grep=^${ORIGINALS_SUBJECT}$`, base, `^${head}`];
  return (await git.list(["log", ...format, ...commits, "--"], { encoding: "latin1" })).map(decodePath);
}
