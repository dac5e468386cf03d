import { foldersOf } from "../file-names.ts";
import type { Difference, Git } from "../git.ts";
import { isKept } from "../git.ts";
import type { HunkRule } from "./hunk-rules.ts";
import { type FileMerge, FileMerger, type FileSides, isFile, type TreeFile } from "./merge-files.ts";
import { mergeTrees } from "./merge-trees.ts";

/** The difference between two commits or trees, to be merged into a third. */
export interface Change {
  base: string;
  theirs: string;
  differences: Difference[];
}

/** A change that was merged. It changed the tree as `from` and `to` differ. */
export interface Step {
  kind: "merged";
  from: string;
  to: string;
  differences: Difference[];
  /** The files whose conflicts the hunk rule merged. */
  mergedByRule: string[];
}

export interface Conflict {
  kind: "conflict";
  conflicts: string[];
  /** The merged tree, with conflict markers in its files. */
  tree: string;
}

interface MergeRules {
  hunkRule?: HunkRule;
  /** Is shown what would change, and may throw. */
  approve?(differences: Difference[]): Promise<void>;
}

/** A three-way merge onto the current tree. */
interface Merge {
  tree: string;
  conflicts: string[];
  differences: Difference[];
  mergedByRule: string[];
}

/** Merges changes into a tree, one by one. A change that overlaps no other, as most do, needs no three-way merge. */
export class Merger {
  readonly #git: Git;
  readonly #files: FileMerger;
  readonly #start: string;
  readonly #steps: Step[] = [];
  /** The tree after each number of steps, where it has been written. */
  readonly #trees: (string | undefined)[];
  #acceptedPaths = new Paths();
  /** For each base commit, the paths in which the starting tree differs from it. */
  readonly #sinceBase = new Map<string, Paths>();

  constructor(git: Git, tree: string) {
    this.#git = git;
    this.#files = new FileMerger(git);
    this.#start = tree;
    this.#trees = [tree];
  }

  async add(change: Change, { hunkRule, approve }: MergeRules): Promise<Step | Conflict> {
    const { base, theirs, differences } = change;
    const sinceBase = await this.#changedSince(base);
    if (!differences.some(({ path }) => this.#overlaps(path, sinceBase))) {
      await approve?.(differences);
      return this.#accept({ kind: "merged", from: base, to: theirs, differences, mergedByRule: [] });
    }
    // Use a three-way merge and not a patch, since a patch's context can match in the wrong place.
    const from = await this.tree();
    const { tree: to, conflicts, ...merge } = await this.#merge(change, hunkRule);
    if (conflicts.length > 0) return { kind: "conflict", conflicts, tree: to };
    const step: Step = { kind: "merged", from, to, ...merge };
    await approve?.(step.differences);
    this.#trees[this.#steps.length + 1] = to;
    return this.#accept(step);
  }

  /** What adding the change would give, with any conflicts left in it. */
  async preview(change: Change): Promise<Pick<Merge, "tree" | "conflicts">> {
    const { tree, conflicts } = await this.#merge(change);
    return { tree, conflicts };
  }

  /** The tree after this many of the steps. */
  async tree(count: number = this.#steps.length): Promise<string> {
    const known = this.#trees.slice(0, count + 1).findLastIndex(Boolean);
    const edits = this.#steps.slice(known, count).flatMap(({ differences }) => removalsFirst(differences));
    const tree = await this.#git.treeWith(this.#trees[known] as string, edits);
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

  async #merge(change: Change, hunkRule?: HunkRule): Promise<Merge> {
    const ours = await this.tree();
    const sinceBase = await this.#changedSince(change.base);
    const shared = change.differences.filter(({ path }) => this.#overlaps(path, sinceBase));
    const edited = shared.map((it) => this.#editedByBoth(it, sinceBase)).filter((file) => file !== undefined);
    // Git is needed for the tree only if a shared path was created, removed or renamed.
    if (edited.length === shared.length) return this.#mergeEdits(change, edited, hunkRule);

    const { tree, files, conflicts } = await mergeTrees(this.#git, { ...change, ours });
    const merges = await this.#files.merge(files, hunkRule);
    const merged = await this.#git.treeWith(tree, merges);
    return {
      tree: merged,
      differences: await this.#git.differences(ours, merged),
      conflicts: [...conflicts, ...pathsWith("conflict", merges)].sort(),
      mergedByRule: pathsWith("byRule", merges),
    };
  }

  /** Merges a change that overlaps the tree only in `edited`, which are ordinary files on all three sides. */
  async #mergeEdits(change: Change, edited: FileSides[], hunkRule?: HunkRule): Promise<Merge> {
    const sinceBase = await this.#changedSince(change.base);
    const merges = await this.#files.merge(edited, hunkRule);
    const merged = new Map(merges.map(({ path, after }) => [path, after]));
    const differences = change.differences
      .map(({ path, before, after }) => ({
        path,
        before: this.#changedFile(path, sinceBase) ?? before,
        after: merged.get(path) ?? after,
      }))
      .filter(({ before, after }) => before.mode !== after.mode || before.object !== after.object);
    return {
      tree: await this.#git.treeWith(await this.tree(), removalsFirst(differences)),
      differences,
      conflicts: pathsWith("conflict", merges).sort(),
      mergedByRule: pathsWith("byRule", merges),
    };
  }

  #editedByBoth({ path, before, after }: Difference, sinceBase: Paths): FileSides | undefined {
    const ours = this.#changedFile(path, sinceBase);
    return isFile(before) && isFile(ours) && isFile(after) ? { path, base: before, ours, theirs: after } : undefined;
  }

  /** What the current tree has at a path that may differ from the base. */
  #changedFile(path: string, sinceBase: Paths): TreeFile | undefined {
    return this.#acceptedPaths.fileAt(path) ?? sinceBase.fileAt(path);
  }

  #overlaps(path: string, sinceBase: Paths): boolean {
    return sinceBase.overlaps(path) || this.#acceptedPaths.overlaps(path);
  }

  async #changedSince(base: string): Promise<Paths> {
    const sinceBase = this.#sinceBase.get(base) ?? new Paths().add(await this.#git.differences(base, this.#start));
    this.#sinceBase.set(base, sinceBase);
    return sinceBase;
  }
}

/** A set of changed paths. A path overlaps the set if it is a member, a folder above one, or a path below one. */
class Paths {
  readonly #files = new Map<string, TreeFile>();
  readonly #folders = new Set<string>();

  add(differences: Difference[]): this {
    for (const { path, after } of differences) {
      this.#files.set(path, after);
      for (const folder of foldersOf(path)) this.#folders.add(folder);
    }
    return this;
  }

  /** What a member was last changed to. */
  fileAt(path: string): TreeFile | undefined {
    return this.#files.get(path);
  }

  overlaps(path: string): boolean {
    return this.#folders.has(path) || [path, ...foldersOf(path)].some((name) => this.#files.has(name));
  }
}

function pathsWith(outcome: FileMerge["outcome"], merges: FileMerge[]): string[] {
  return merges.filter((merge) => merge.outcome === outcome).map(({ path }) => path);
}

/** A file must be gone before a folder can take its name. */
function removalsFirst(differences: Difference[]): Difference[] {
  return [...differences.filter((it) => !isKept(it)), ...differences.filter(isKept)];
}
