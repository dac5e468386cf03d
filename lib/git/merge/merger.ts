import { foldersOf } from "../file-names.ts";
import type { Difference, Git } from "../git.ts";
import { isKept } from "../git.ts";
import type { HunkResolver } from "./hunk-rules.ts";
import { FileMerger, type FileSides, isFile, type TreeEntry } from "./merge-files.ts";
import { mergeTrees } from "./merge-trees.ts";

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

/** A three-way merge onto the current tree. */
interface Merge extends Conflict {
  differences: Difference[];
  resolved: string[];
}

/** A set of changed paths. A path overlaps the set if it is a member, a folder above one, or a path below one. */
class Paths {
  readonly #files = new Map<string, TreeEntry>();
  readonly #folders = new Set<string>();

  add(differences: Difference[]): this {
    for (const { path, after } of differences) {
      this.#files.set(path, after);
      for (const folder of foldersOf(path)) this.#folders.add(folder);
    }
    return this;
  }

  /** What a member was last changed to. */
  entryOf(path: string): TreeEntry | undefined {
    return this.#files.get(path);
  }

  overlaps(path: string): boolean {
    return this.#folders.has(path) || [path, ...foldersOf(path)].some((name) => this.#files.has(name));
  }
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

  async add(change: Change, { resolveHunk, approve }: MergeRules): Promise<Step | Conflict> {
    const { base, theirs, differences } = change;
    const sinceBase = await this.#changedSince(base);
    if (!differences.some(({ path }) => this.#overlaps(path, sinceBase))) {
      await approve?.(differences);
      return this.#accept({ from: base, to: theirs, differences, resolved: [] });
    }
    // Use a three-way merge and not a patch, since a patch's context can match in the wrong place.
    const from = await this.tree();
    const { tree: to, conflicts, ...merge } = await this.#merge(change, resolveHunk);
    if (conflicts.length > 0) return { conflicts, tree: to };
    const step = { from, to, ...merge };
    await approve?.(step.differences);
    this.#trees[this.#steps.length + 1] = to;
    return this.#accept(step);
  }

  /** What adding the change would give, with any conflicts left in it. */
  async preview(change: Change): Promise<Conflict> {
    const { tree, conflicts } = await this.#merge(change);
    return { tree, conflicts };
  }

  /** The tree after this many of the steps. */
  async tree(count: number = this.#steps.length): Promise<string> {
    const known = this.#trees.slice(0, count + 1).findLastIndex(Boolean);
    const entries = this.#steps.slice(known, count).flatMap(({ differences }) => removalsFirst(differences));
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

  async #merge(change: Change, resolveHunk?: HunkResolver): Promise<Merge> {
    const ours = await this.tree();
    const sinceBase = await this.#changedSince(change.base);
    const shared = change.differences.filter(({ path }) => this.#overlaps(path, sinceBase));
    const edited = shared.map((it) => this.#editedByBoth(it, sinceBase)).filter((file) => file !== undefined);
    // Git is needed for the tree only if a shared path was created, removed or renamed.
    const isOnlyEdited = edited.length === shared.length;
    const { tree, files, conflicts } = isOnlyEdited
      ? { tree: ours, files: edited, conflicts: [] }
      : await mergeTrees(this.#git, { ...change, ours });

    const merges = await this.#files.merge(files, resolveHunk);
    const pathsWith = (outcome: string): string[] => merges.filter((it) => it.outcome === outcome).map((it) => it.path);
    const outcomes = { conflicts: [...conflicts, ...pathsWith("conflict")].sort(), resolved: pathsWith("resolved") };
    if (!isOnlyEdited) {
      const to = await this.#git.treeWith(tree, merges);
      return { ...outcomes, tree: to, differences: await this.#git.differences(ours, to) };
    }
    const merged = new Map(merges.map(({ path, after }) => [path, after]));
    const differences = change.differences
      .map(({ path, before, after }) => ({
        path,
        before: this.#changedEntry(path, sinceBase) ?? before,
        after: merged.get(path) ?? after,
      }))
      .filter(({ before, after }) => before.mode !== after.mode || before.object !== after.object);
    return { ...outcomes, tree: await this.#git.treeWith(tree, removalsFirst(differences)), differences };
  }

  #editedByBoth({ path, before, after }: Difference, sinceBase: Paths): FileSides | undefined {
    const ours = this.#changedEntry(path, sinceBase);
    return isFile(before) && isFile(ours) && isFile(after) ? { path, base: before, ours, theirs: after } : undefined;
  }

  /** What the current tree has at a path that may differ from the base. */
  #changedEntry(path: string, sinceBase: Paths): TreeEntry | undefined {
    return this.#acceptedPaths.entryOf(path) ?? sinceBase.entryOf(path);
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

/** A file must be gone before a folder can take its name. */
function removalsFirst(differences: Difference[]): Difference[] {
  return [...differences.filter((it) => !isKept(it)), ...differences.filter(isKept)];
}
