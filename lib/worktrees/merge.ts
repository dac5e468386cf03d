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

interface Merged {
  /** Absent if there are conflicts. */
  tree?: string;
  conflicts: string[];
}

/** Paths, as far as they bear on others: a file also meets the folders above it, and the files below its name. */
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

  meets(path: string): boolean {
    return this.#folders.has(path) || [path, ...foldersOf(path)].some((name) => this.#files.has(name));
  }
}

/** Merges one change after another into a tree. Most touch no file that anything else has, and cost no git command. */
export class Merger {
  readonly #git: Git;
  readonly #start: string;
  #tree: string;
  /** Taken, and not in `#tree` yet. */
  readonly #waiting: Difference[][] = [];
  readonly #taken = new Paths();
  /** For each base, how the first tree differs from it. */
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
    if (await this.#standsAlone(change.base, change.differences)) {
      await approve(change.differences);
      this.#waiting.push(change.differences);
      return void this.#taken.add(change.differences);
    }
    // Three ways: that a patch's context matches is no proof that it has found the right place.
    const ours = await this.tree();
    const { tree, conflicts } = await mergeTrees(this.#git, { ...change, ours });
    if (!tree) return conflicts;
    const differences = await this.#git.differences(ours, tree);
    await approve(differences);
    this.#tree = tree;
    return void this.#taken.add(differences);
  }

  async tree(): Promise<string> {
    if (this.#waiting.length === 0) return this.#tree;
    const waiting = this.#waiting.flat();
    const entries = [...waiting.filter((step) => !isKept(step)), ...waiting.filter(isKept)];
    this.#tree = await withScratchIndex(this.#git, async (git) => {
      await git.run(["read-tree", this.#tree]);
      const input = nulSeparated(entries.map(({ path, after }) => `${after.mode} ${after.object}\t${path}`));
      await git.run(["update-index", "-z", "--index-info"], { input });
      return git.run(["write-tree"]);
    });
    this.#waiting.length = 0;
    return this.#tree;
  }

  async #standsAlone(base: string, differences: Difference[]): Promise<boolean> {
    const sinceBase = this.#sinceBase.get(base) ?? new Paths().add(await this.#git.differences(base, this.#start));
    this.#sinceBase.set(base, sinceBase);
    // A name that is not UTF-8 has not reached us whole.
    return !differences.some(({ path }) => sinceBase.meets(path) || this.#taken.meets(path) || path.includes("\uFFFD"));
  }
}

/** Merges three trees without touching any checkout. */
async function mergeTrees(outer: Git, { base, ours, theirs, findsRenames }: Sides): Promise<Merged> {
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
