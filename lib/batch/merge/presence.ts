// A record says that changes were applied. The user may since have stashed or reset them, or switched branch.
import type { InFiles } from "../../domain/changes/applied.ts";
import type { Difference } from "../../git/git.ts";
import { removeSameLines } from "../../git/merge/hunk-rules.ts";
import { Merger } from "../../git/merge/merger.ts";
import type { MergeContext } from "./context.ts";

interface Comparison {
  differences: Difference[];
  /** Whether one of the changed files is still exactly as the apply left it. */
  hasUntouched: boolean;
  takenOut: string[];
}

/** Tells whether a tree still has applied changes. It says no only if nothing of them is left. */
export class Presence {
  readonly #context: MergeContext;
  readonly #tree: string;
  /** By another tree, the paths in which this one differs from it. */
  readonly #changedSince = new Map<string, Promise<Set<string>>>();
  readonly #landmarks = new Map<string, Promise<{ before: string[]; after: string } | undefined>>();

  constructor(context: MergeContext, tree: string) {
    this.#context = context;
    this.#tree = tree;
  }

  async has(applied: InFiles): Promise<boolean> {
    const { differences, hasUntouched, takenOut } = await this.#compare(applied);
    // Most cases are decided by comparing whole files, with no merge.
    if (differences.length === 0 || hasUntouched) return true;
    if (takenOut.length === differences.length) return false;

    const step = await this.#reverse(applied, differences);
    if (!("conflicts" in step)) return step.differences.length > 0;

    // A conflict may be an edit on top of the changes, or another change in their place. So the other files decide.
    if (step.conflicts.length >= differences.length) return true;
    const reversible = await this.#context.git.changedFiles(this.#tree, step.tree);
    return reversible.some((path) => !step.conflicts.includes(path));
  }

  /** For a branch's tip, which may never have been given the changes: whether the user has committed all of them. */
  async hasCommitted(applied: InFiles): Promise<boolean> {
    const { differences, hasUntouched, takenOut } = await this.#compare(applied);
    if (differences.length === 0 || takenOut.length > 0) return false;
    if (hasUntouched) return true;
    const step = await this.#reverse(applied, differences);
    if (!("conflicts" in step)) return step.differences.length > 0;

    // A conflict is an edit on top of the changes only if these are the files of the branch that they were applied on.
    const appliedOn = await this.#context.git.resolve(applied.branch ? `refs/heads/${applied.branch}` : "HEAD");
    const different = appliedOn && (await this.#changedFrom(appliedOn));
    if (!different || differences.some(({ path }) => different.has(path))) return false;
    return this.has(applied);
  }

  #reverse({ from, to }: InFiles, differences: Difference[]): ReturnType<Merger["add"]> {
    const reversed = differences.map(({ path, before, after }) => ({ path, before: after, after: before }));
    const undo = { base: to, theirs: from, differences: reversed };
    return new Merger(this.#context.git, this.#tree).add(undo, { hunkRule: removeSameLines });
  }

  /** The files that are as they were before the changes. `git reset --hard` does that to all but the new files. */
  async takenOut(applied: InFiles): Promise<string[]> {
    return (await this.#compare(applied)).takenOut;
  }

  async #compare(applied: InFiles): Promise<Comparison> {
    const { git } = this.#context;
    const { from, to } = applied;
    // Without its commits nothing can be shown, and then the record stands.
    const isUnknown = from === to || (await git.resolveAll([from, to])).includes(undefined);
    if (isUnknown) return { differences: [], hasUntouched: false, takenOut: [] };

    const differences = await git.differences(from, to);
    const { before, after } = (await this.#landmarksOf(applied)) ?? { before: [from], after: to };
    const sinceApply = await this.#changedFrom(after);
    const touched = differences.map(({ path }) => path).filter((path) => sinceApply.has(path));
    const sinceBefore = touched.length > 0 ? await Promise.all(before.map((tree) => this.#changedFrom(tree))) : [];
    const takenOut = touched.filter((path) => sinceBefore.some((changed) => !changed.has(path)));
    return { differences, hasUntouched: touched.length < differences.length, takenOut };
  }

  /** The files that the whole apply left, and those that a stash, a reset or an undo would go back to. */
  async #landmarksOf(applied: InFiles): Promise<{ before: string[]; after: string } | undefined> {
    if (applied.kind !== "written") return undefined;
    const read = async (): Promise<{ before: string[]; after: string } | undefined> => {
      const { change } = (await this.#context.log.entry(applied.entry)) ?? {};
      return change?.kind === "files" ? { before: [change.from, change.head], after: change.to } : undefined;
    };
    if (!this.#landmarks.has(applied.entry)) this.#landmarks.set(applied.entry, read());
    return this.#landmarks.get(applied.entry);
  }

  #changedFrom(other: string): Promise<Set<string>> {
    const changed =
      this.#changedSince.get(other) ??
      this.#context.git.changedFiles(other, this.#tree).then((paths) => new Set(paths));
    this.#changedSince.set(other, changed);
    return changed;
  }
}
