import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { type HunkResolver, resolveConflicts } from "./conflicts.ts";
import { type Difference, type Git, nulSeparated, withScratchIndex } from "./git.ts";
import { foldersOf, isKept } from "./preflight.ts";

/** The difference between two commits or trees, to be merged into a third. */
export interface Change {
  base: string;
  theirs: string;
  differences: Difference[];
  findsRenames: boolean;
}

/** A change that was merged. It changed the tree as `from` and `to` differ. */
export interface Step {
  from: string;
  to: string;
  differences: Difference[];
  /** The files whose conflicts were resolved. */
  resolved: string[];
}

export interface Conflict {
  conflicts: string[];
  /** The merged tree, with conflict markers in its files. */
  tree: string;
}

interface MergeRules {
  resolveHunk?: HunkResolver;
  /** Is shown what would change, and may throw. */
  approve?(differences: Difference[]): Promise<void>;
}

interface MergeResult {
  tree: string;
  isClean: boolean;
  /** Git's `mode object stage<tab>path` for each side of each conflict. */
  stages: string[];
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
  readonly #steps: Step[] = [];
  /** The tree after each number of steps, where it has been written. */
  readonly #trees: (string | undefined)[];
  #acceptedPaths = new Paths();
  /** For each base commit, the paths in which the starting tree differs from it. */
  readonly #sinceBase = new Map<string, Paths>();

  constructor(git: Git, tree: string) {
    [this.#git, this.#start, this.#trees] = [git, tree, [tree]];
  }

  async add(change: Change, { resolveHunk, approve }: MergeRules): Promise<Step | Conflict> {
    const { base, theirs, differences } = change;
    if (await this.#isIndependent(base, differences)) {
      await approve?.(differences);
      return this.#accept({ from: base, to: theirs, differences, resolved: [] });
    }
    // Use a three-way merge and not a patch, since a patch's context can match in the wrong place.
    const from = await this.tree();
    const { tree, isClean, stages } = await mergeTrees(this.#git, from, change);
    const conflicts = pathsOf(stages);
    const resolved = isClean
      ? []
      : resolveHunk && (await resolveConflicts(this.#git, { ours: from, tree, stages }, resolveHunk));
    if (!resolved) return { conflicts, tree };
    const to = await this.#git.treeWith(tree, resolved);
    const step = { from, to, differences: await this.#git.differences(from, to), resolved: conflicts };
    await approve?.(step.differences);
    this.#trees[this.#steps.length + 1] = to;
    return this.#accept(step);
  }

  /** What adding the change would give, with any conflicts left in it. */
  async preview(change: Change): Promise<Conflict> {
    const { tree, stages } = await mergeTrees(this.#git, await this.tree(), change);
    return { tree, conflicts: pathsOf(stages) };
  }

  /** The tree after this many of the steps. */
  async tree(count: number = this.#steps.length): Promise<string> {
    const known = this.#trees.slice(0, count + 1).findLastIndex(Boolean);
    const entries = this.#steps
      .slice(known, count)
      .flatMap(({ differences }) => [...differences.filter((it) => !isKept(it)), ...differences.filter(isKept)]);
    const tree = await this.#git.treeWith(this.#trees[known] as string, entries);
    this.#trees[count] = tree;
    return tree;
  }

  /** Takes back all but the first steps. */
  keep(count: number): void {
    this.#steps.splice(count);
    this.#trees.splice(count + 1);
    this.#acceptedPaths = new Paths().add(this.#steps.flatMap(({ differences }) => differences));
  }

  #accept(step: Step): Step {
    this.#steps.push(step);
    this.#acceptedPaths.add(step.differences);
    return step;
  }

  async #isIndependent(base: string, differences: Difference[]): Promise<boolean> {
    const sinceBase = this.#sinceBase.get(base) ?? new Paths().add(await this.#git.differences(base, this.#start));
    this.#sinceBase.set(base, sinceBase);
    return !differences.some(({ path }) => sinceBase.overlaps(path) || this.#acceptedPaths.overlaps(path));
  }
}

/** Merges three trees without touching any checkout. */
async function mergeTrees(outer: Git, ours: string, { base, theirs, findsRenames }: Change): Promise<MergeResult> {
  // A file that the agent put in a folder stays there, even if the user has moved the folder's other files.
  const renames = [`merge.renames=${findsRenames}`, "merge.directoryRenames=false", "merge.renameLimit=0"];
  const git = outer.configured(...renames, "merge.conflictStyle=diff3");
  const commit = (tree: string, ...parents: string[]): Promise<string> =>
    git.commit(`${tree}^{tree}`, parents, "For a merge");
  const root = await commit(base);
  const sides = await Promise.all([commit(ours, root), commit(theirs, root)]);
  if (!(await git.isAtLeast("2.38"))) return mergeInScratch(git, root, sides);
  const merge = ["merge-tree", "--write-tree", "--no-messages", "-z", ...sides];
  const { exitCode, stdout } = await git.attempt(merge, { allow: 1 });
  const [tree = "", ...stages] = stdout.split("\0").filter(Boolean);
  return { tree, isClean: exitCode === 0, stages };
}

/** Git before 2.38 can merge only in a working tree, so this function gives it an empty temporary one. */
function mergeInScratch(git: Git, base: string, sides: [ours: string, theirs: string]): Promise<MergeResult> {
  return withScratchIndex(git, async (indexed, directory) => {
    await mkdir(join(directory, "tree"));
    const scratch = indexed.at(await git.run(["rev-parse", "--absolute-git-dir"]), join(directory, "tree"));
    await scratch.run(["read-tree", sides[0]]);
    const { exitCode } = await scratch.attempt(["merge-recursive", base, "--", ...sides], { allow: 1 });
    const stages = await scratch.list(["ls-files", "-z", "--unmerged"]);
    await scratch.run(["update-index", "--add", "--remove", "-z", "--stdin"], { input: nulSeparated(pathsOf(stages)) });
    return { tree: await scratch.writeTree(), isClean: exitCode === 0, stages };
  });
}

function pathsOf(stages: string[]): string[] {
  return [...new Set(stages.map((entry) => entry.slice(entry.indexOf("\t") + 1)))];
}
