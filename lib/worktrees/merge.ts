import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { type Difference, type Git, nulSeparated, withScratchIndex } from "./git.ts";
import { foldersOf, isKept } from "./preflight.ts";

interface Sides {
  base: string;
  ours: string;
  theirs: string;
  findsRenames: boolean;
}

interface MergeResult {
  /** Absent if there are conflicts. */
  tree?: string;
  conflicts: string[];
}

/** A set of changed paths. A path overlaps the set if it is a member, a folder above one, or a path below one. */
class Paths {
  readonly #files = new Set<string>();
  readonly #folders = new Set<string>();

  add(differences: Difference[]): this {
    for (const { path } of differences) {
      this.#files.add(path);
      for (const folder of foldersOf(path)) this.#folders.add(folder);
    }
    return this;
  }

  overlaps(path: string): boolean {
    return this.#folders.has(path) || [path, ...foldersOf(path)].some((name) => this.#files.has(name));
  }
}

/** Merges changes into a tree, one by one. A change that overlaps no other, as most do, needs no three-way merge. */
export class Merger {
  readonly #git: Git;
  readonly #start: string;
  #tree: string;
  /** Changes that are accepted but not yet written to `#tree`. */
  readonly #pending: Difference[][] = [];
  readonly #acceptedPaths = new Paths();
  /** For each base commit, the paths in which the starting tree differs from it. */
  readonly #sinceBase = new Map<string, Paths>();

  constructor(git: Git, tree: string) {
    this.#git = git;
    this.#start = this.#tree = tree;
  }

  /** Resolves to the paths in conflict, if there are any. `approve` is shown what would change, and may throw. */
  async add(
    change: Omit<Sides, "ours"> & { differences: Difference[] },
    approve: (differences: Difference[]) => Promise<void>,
  ): Promise<string[] | undefined> {
    if (await this.#isIndependent(change.base, change.differences)) {
      await approve(change.differences);
      this.#pending.push(change.differences);
      return void this.#acceptedPaths.add(change.differences);
    }
    // Use a three-way merge and not a patch, since a patch's context can match in the wrong place.
    const ours = await this.tree();
    const { tree, conflicts } = await mergeTrees(this.#git, { ...change, ours });
    if (!tree) return conflicts;
    const differences = await this.#git.differences(ours, tree);
    await approve(differences);
    this.#tree = tree;
    return void this.#acceptedPaths.add(differences);
  }

  async tree(): Promise<string> {
    if (this.#pending.length === 0) return this.#tree;
    const pending = this.#pending.flat();
    const entries = [...pending.filter((step) => !isKept(step)), ...pending.filter(isKept)];
    this.#tree = await withScratchIndex(this.#git, async (git) => {
      await git.run(["read-tree", this.#tree]);
      const input = nulSeparated(entries.map(({ path, after }) => `${after.mode} ${after.object}\t${path}`));
      await git.run(["update-index", "-z", "--index-info"], { input });
      return git.writeTree();
    });
    this.#pending.length = 0;
    return this.#tree;
  }

  async #isIndependent(base: string, differences: Difference[]): Promise<boolean> {
    const sinceBase = this.#sinceBase.get(base) ?? new Paths().add(await this.#git.differences(base, this.#start));
    this.#sinceBase.set(base, sinceBase);
    return !differences.some(({ path }) => sinceBase.overlaps(path) || this.#acceptedPaths.overlaps(path));
  }
}

/** Merges three trees without touching any checkout. */
async function mergeTrees(outer: Git, { base, ours, theirs, findsRenames }: Sides): Promise<MergeResult> {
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

/** Git before 2.38 can merge only in a working tree, so this function gives it an empty temporary one. */
function mergeInScratch(git: Git, base: string, sides: [ours: string, theirs: string]): Promise<MergeResult> {
  return withScratchIndex(git, async (indexed, directory) => {
    await mkdir(join(directory, "tree"));
    const scratch = indexed.at(await git.run(["rev-parse", "--absolute-git-dir"]), join(directory, "tree"));
    await scratch.run(["read-tree", sides[0]]);
    const { exitCode } = await scratch.attempt(["merge-recursive", base, "--", ...sides], { allow: 1 });
    if (exitCode === 0) return { tree: await scratch.writeTree(), conflicts: [] };
    const unmerged = await scratch.list(["ls-files", "-z", "--unmerged"]);
    return { conflicts: [...new Set(unmerged.map((entry) => entry.slice(entry.indexOf("\t") + 1)))] };
  });
}
