import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { type Git, withScratchIndex } from "./git.ts";

interface Sides {
  base: string;
  ours: string;
  theirs: string;
  findsRenames: boolean;
}

interface Merged {
  /** Absent if there are conflicts. */
  tree?: string;
  conflicts: string[];
}

/** Merges three trees without touching any checkout. */
export async function mergeTrees(outer: Git, { base, ours, theirs, findsRenames }: Sides): Promise<Merged> {
  // A file that the agent put in a folder stays there, even if the user has moved the folder's other files.
  const git = outer.configured(`merge.renames=${findsRenames}`, "merge.directoryRenames=false", "merge.renameLimit=0");
  const commit = (tree: string, ...parents: string[]): Promise<string> =>
    git.commit(`${tree}^{tree}`, parents, "For a merge");
  const root = await commit(base);
  const sides = await Promise.all([commit(ours, root), commit(theirs, root)]);
  if (!(await git.isAtLeast("2.38"))) return mergeInScratch(git, root, sides);

  const merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ...sides];
  const { exitCode, stdout } = await git.attempt(merge, { allow: 1 });
  const [tree, ...conflicts] = stdout.split("\0").filter(Boolean);
  return { tree: exitCode === 0 ? tree : undefined, conflicts };
}

/** An older git merges only in a working tree, so it gets an empty one. */
function mergeInScratch(git: Git, base: string, sides: [ours: string, theirs: string]): Promise<Merged> {
  return withScratchIndex(git, async (indexed, directory) => {
    await mkdir(join(directory, "tree"));
    const scratch = indexed.at(await git.run(["rev-parse", "--absolute-git-dir"]), join(directory, "tree"));
    await scratch.run(["read-tree", sides[0]]);
    const { exitCode } = await scratch.attempt(["merge-recursive", base, "--", ...sides], { allow: 1 });
    if (exitCode === 0) return { tree: await scratch.run(["write-tree"]), conflicts: [] };
    const unmerged = await scratch.list(["ls-files", "-z", "--unmerged"]);
    return { conflicts: [...new Set(unmerged.map((entry) => entry.slice(entry.indexOf("\t") + 1)))] };
  });
}
