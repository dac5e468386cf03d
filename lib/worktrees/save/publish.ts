// A run starts from a commit of the user's uncommitted files. `git push --all` would publish those, so no branch may hold
// that commit. The run's real history is kept under a private ref, and its branch gets a copy on top of the user's HEAD.

import type { SavedWork, Worktree } from "../../domain/changes/worktree.ts";
import { decodePath } from "../../git/file-names.ts";
import { type Git, MODES } from "../../git/git.ts";
import { ignore } from "../../shared/errors.ts";

/** The subject of each commit that holds uncommitted files. */
export const SNAPSHOT_SUBJECT = "Uncommitted work when the subagent started";
/** The subject of a commit of the user's versions of ignored files. These stay off the branch even if edited. */
export const ORIGINALS_SUBJECT = "Ignored files before the subagent edited them";
/** How the subject starts of the commit that saves what a subagent left uncommitted. */
export const WORK_SUBJECT = "Work of subagent";

/** The last result of `headBelow`, cached because the runs of a batch mostly have the same base. */
let lastFound: { base: string; head: string } | undefined;

/** The ref that protects the run's real history from garbage collection, even if its branch goes. No default refspec pushes it. */
export function privateRef(
  { branch }: Pick<Worktree, "branch">,
  suffix?: "applied" | "discarded" | "unsquashed",
): string {
  return `refs/subagents/${branch}${suffix ? `.${suffix}` : ""}`;
}

/** The ref that protects the commit that a run started from, until its work is saved. */
export function startRef(worktree: Pick<Worktree, "branch">): string {
  return `${privateRef(worktree)}.start`;
}

/** Finds the user's own commit under a run's base, by skipping our snapshot commits. */
export async function headBelow(git: Git, base: string): Promise<string> {
  if (lastFound?.base === base) return lastFound.head;
  const line = await git.run(["log", "--max-count=1", "--no-show-signature", "--format=%P%x00%s", base, "--"]);
  const [parent, subject] = line.split("\0");
  const head =
    parent && (subject === SNAPSHOT_SUBJECT || subject === ORIGINALS_SUBJECT) ? await headBelow(git, parent) : base;
  lastFound = { base, head };
  return head;
}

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
