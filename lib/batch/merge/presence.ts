// A record says that changes were applied. The user may since have stashed or reset them, or switched branch.
import type { InFiles } from "../../domain/changes/applied.ts";
import type { Difference, Git } from "../../git/git.ts";
import { removeSameLines } from "../../git/merge/hunk-rules.ts";
import { Merger } from "../../git/merge/merger.ts";
import type { ApplyLog } from "../../store/applies/apply-log.ts";

interface Comparison {
  differences: Difference[];
  /** Whether one of the changed files is still exactly as the apply left it. */
  hasUntouched: boolean;
  takenOut: string[];
}

/** The trees to compare with. */
interface Landmarks {
  /** Those that a stash, a reset or an undo would go back to. */
  before: string[];
  /** The files that the whole apply left. */
  after: string;
}

/** Tells whether a tree still has applied changes. It says no only if nothing of them is left. */
export class Presence {
  readonly #git: Git;
  readonly #log: ApplyLog;
  readonly #tree: string;
  /** By another tree, the paths in which this one differs from it. */
  readonly #changedSince = new Map<string, Promise<Set<string>>>();
  /** By the ID of an entry in the log. */
  readonly #landmarks = new Map<string, Promise<Landmarks | undefined>>();

  constructor({ git, log }: { git: Git; log: ApplyLog }, tree: string) {
    this.#git = git;
    this.#log = log;
    this.#tree = tree;
  }

  async has(place: InFiles): Promise<boolean> {
    const { differences, hasUntouched, takenOut } = await this.#compare(place);
    // Most cases are decided by comparing whole files, with no merge.
    if (differences.length === 0 || hasUntouched) return true;
    if (takenOut.length === differences.length) return false;

    const step = await this.#reverse(place, differences);
    if (step.kind === "merged") return step.differences.length > 0;

    // A conflict may be an edit on top of the changes, or another change instead of them. So the other files decide.
    if (step.conflicts.length >= differences.length) return true;
    const reversible = await this.#git.changedFiles(this.#tree, step.tree);
    return reversible.some((path) => !step.conflicts.includes(path));
  }

  /** For a branch's tip, which may never have been given the changes: whether the user has committed all of them. */
  async hasCommitted(place: InFiles): Promise<boolean> {
    const { differences, hasUntouched, takenOut } = await this.#compare(place);
    if (differences.length === 0 || takenOut.length > 0) return false;
    if (hasUntouched) return true;
    const step = await this.#reverse(place, differences);
    if (step.kind === "merged") return step.differences.length > 0;

    // A conflict is an edit on top of the changes only if these are the files of the branch that they were applied on.
    const appliedOn = await this.#git.resolve(place.branch ? `refs/heads/${place.branch}` : "HEAD");
    const different = appliedOn && (await this.#changedFrom(appliedOn));
    if (!different || differences.some(({ path }) => different.has(path))) return false;
    return this.has(place);
  }

  /** Merges the opposite of the changes into the tree. If that changes it, it had them. */
  #reverse({ from, to }: InFiles, differences: Difference[]): ReturnType<Merger["add"]> {
    const reversed = differences.map(({ path, before, after }) => ({ path, before: after, after: before }));
    const undo = { base: to, theirs: from, differences: reversed };
    return new Merger(this.#git, this.#tree).add(undo, { hunkRule: removeSameLines });
  }

  /** The files that are as they were before the changes. `git reset --hard` does that to all but the new files. */
  async takenOut(place: InFiles): Promise<string[]> {
    return (await this.#compare(place)).takenOut;
  }

  async #compare(place: InFiles): Promise<Comparison> {
    const git = this.#git;
    const { from, to } = place;
    // Without its commits nothing can be shown, and then the record stands.
    const isUnknown = from === to || (await git.resolveAll([from, to])).includes(undefined);
    if (isUnknown) return { differences: [], hasUntouched: false, takenOut: [] };

    const differences = await git.differences(from, to);
    const { before, after } = (await this.#landmarksOf(place)) ?? { before: [from], after: to };
    const sinceApply = await this.#changedFrom(after);
    const touched = differences.map(({ path }) => path).filter((path) => sinceApply.has(path));
    const sinceBefore = touched.length > 0 ? await Promise.all(before.map((tree) => this.#changedFrom(tree))) : [];
    const takenOut = touched.filter((path) => sinceBefore.some((changed) => !changed.has(path)));
    return { differences, hasUntouched: touched.length < differences.length, takenOut };
  }

  /** Undefined unless the log has the apply. */
  async #landmarksOf(place: InFiles): Promise<Landmarks | undefined> {
    if (place.kind !== "written") return undefined;
    const read = async (): Promise<Landmarks | undefined> => {
      const { change } = (await this.#log.entry(place.entry)) ?? {};
      return change?.kind === "files" ? { before: [change.from, change.head], after: change.to } : undefined;
    };
    if (!this.#landmarks.has(place.entry)) this.#landmarks.set(place.entry, read());
    return this.#landmarks.get(place.entry);
  }

  #changedFrom(other: string): Promise<Set<string>> {
    const changed =
      this.#changedSince.get(other) ?? this.#git.changedFiles(other, this.#tree).then((paths) => new Set(paths));
    this.#changedSince.set(other, changed);
    return changed;
  }
}
