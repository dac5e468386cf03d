import { cp, lstat, mkdtemp, rm, rmdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { ignore, messageOf, SubagentError } from "../../protocol/errors.ts";
import { Git } from "./git.ts";
import type { Changes, Checkout } from "./record.ts";
import { workingTree } from "./snapshot.ts";

const APPLY = ["apply", "--whitespace=nowarn", "--allow-empty"];

/** Changes the parent's files, and never its index. It applies everything or nothing. */
export async function applyChanges(checkout: Checkout, { patch, branch, files }: Changes): Promise<void> {
  const git = new Git(checkout.root);
  const conflict = (where: string): SubagentError =>
    new SubagentError(
      "WORKTREE_FAILED",
      `The changes conflict with your tree ${where}. Nothing was changed. Commit your edits, and merge the branch ${branch} by hand.`,
    );
  const refusal = await git.run([...APPLY, "--check", patch]).then(ignore, messageOf);
  if (refusal === undefined) return applyOrRestore(git, patch, files, conflict);

  // The parent has moved on. A merge in memory tells real conflicts from edits that are merely close.
  const ours = await workingTree(git);
  const trees = [ours, `${checkout.saved}^{tree}`];
  const sides = await Promise.all(
    trees.map((tree) => git.commit(tree, [checkout.base as string], "For a trial merge")),
  );
  const merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ...sides];
  const [merged, ...conflicts] = await git.list(merge, { allow: 1 }).catch(() => []);
  if (!merged || conflicts.length > 0) throw conflict(merged ? `in ${conflicts.join(", ")}` : `(${refusal})`);
  const rebased = `${patch}.rebased`;
  await git.writePatch(ours, merged, rebased);
  await applyOrRestore(git, rebased, await git.changedFiles(ours, merged), conflict).finally(() => rm(rebased));
}

/** `git apply` removes the files before it writes them, and stops half way if, say, a file is where a directory must go. */
async function applyOrRestore(
  git: Git,
  patch: string,
  files: string[],
  conflict: (where: string) => Error,
): Promise<void> {
  const backup = await mkdtemp(join(dirname(patch), "before-apply-"));
  const copy = (from: string, to: string): Promise<void> =>
    cp(from, to, { verbatimSymlinks: true, preserveTimestamps: true });
  const [kept, absent]: [string[], Set<string>] = [[], new Set()];
  for (const file of files) {
    if ((await lstat(join(git.cwd, file)).catch(ignore))?.isDirectory() === false) kept.push(file);
    for (let path = file; path !== "." && !(await lstat(join(git.cwd, path)).catch(ignore)); path = dirname(path))
      absent.add(path);
  }
  for (const file of kept) await copy(join(git.cwd, file), join(backup, file));

  const failure = await git.run([...APPLY, patch]).then(ignore, messageOf);
  if (failure !== undefined) {
    const remove = (path: string): Promise<void> =>
      rm(join(git.cwd, path))
        .catch(() => rmdir(join(git.cwd, path)))
        .catch(ignore);
    for (const path of [...absent, ...kept].sort().reverse()) await remove(path);
    // If this fails too, the backup stays in the run's folder.
    for (const file of kept) await copy(join(backup, file), join(git.cwd, file));
  }
  await rm(backup, { recursive: true });
  if (failure !== undefined) throw conflict(`(${failure})`);
}
