import type { Baseline } from "../domain/baseline.ts";
import { SubagentError } from "../shared/errors.ts";
import type { HunkResolver } from "../worktrees/conflicts.ts";
import type { Git } from "../worktrees/git.ts";
import { Merger, type Step } from "../worktrees/merge.ts";
import { Preflight } from "../worktrees/preflight.ts";
import { type Entry, type Version, versionOf } from "./entry.ts";
import { failureText, type Tester } from "./tester.ts";

export interface Accepted {
  entry: Entry;
  version: Version;
  step: Step;
}

/** Why an entry was left out. */
export type Rejection = { conflicts: string[] } | { failure: Baseline } | { error: unknown };

interface QueueOptions {
  /** Whether the result will be written to the checkout, where a file that git does not know may be in the way. */
  isForDisk: boolean;
  resolveHunk?: HunkResolver;
  tester?: Tester;
  signal: AbortSignal;
}

/** The verify command fails whatever is merged, so no entry is to blame. */
export class BrokenWithout extends SubagentError {}

/**
 * Merges entries onto a tree in order, and leaves out each that conflicts or that breaks the verify command. Between
 * calls, the accepted entries are known to pass together. It works on git objects alone.
 */
export class MergeQueue {
  readonly accepted: Accepted[] = [];
  /** The entries whose changes an accepted entry has brought already. */
  readonly contained = new Map<Entry, Accepted>();
  readonly rejected = new Map<Entry, Rejection>();
  readonly merger: Merger;
  readonly #git: Git;
  readonly #options: QueueOptions;
  /** The accepted entry that has each key or included commit. */
  readonly #holders = new Map<string, Accepted>();
  #preflight: Preflight | undefined;

  constructor(git: Git, tree: string, options: QueueOptions) {
    [this.#git, this.#options, this.merger] = [git, options, new Merger(git, tree)];
    this.#preflight = options.isForDisk ? new Preflight(git.cwd) : undefined;
  }

  /** Costs one run of the command if all is well, and a binary search for each entry that breaks it. */
  async add(entries: Entry[]): Promise<void> {
    for (let waiting = entries; waiting.length > 0; ) {
      const passing = this.accepted.length;
      for (const entry of waiting) await this.#merge(entry);
      const failure = this.accepted.length > passing ? await this.#test(this.accepted.length) : undefined;
      if (!failure) return;

      const culprit = await this.#bisect(passing, failure);
      const { entry } = this.accepted[culprit.position] as Accepted;
      this.#keep(culprit.position);
      this.rejected.set(entry, { failure: culprit.failure });
      // Those after it are merged again, also if they conflicted, since that may have been with the culprit.
      waiting = waiting.slice(waiting.indexOf(entry) + 1);
    }
  }

  async #merge(entry: Entry): Promise<void> {
    const { resolveHunk, signal } = this.#options;
    signal.throwIfAborted();
    this.rejected.delete(entry);
    this.contained.delete(entry);
    const holder = this.#holders.get(entry.key);
    if (holder) return void this.contained.set(entry, holder);
    try {
      for (const given of entry.versions) {
        const base =
          given.by === entry.run && !entry.journal && entry.includes.find(({ saved }) => this.#holders.has(saved));
        const version = base ? await versionOf(this.#git, given.by, base.saved, given.theirs) : given;
        const step = await this.merger.add(version, {
          resolveHunk,
          approve: this.#preflight?.clear.bind(this.#preflight),
        });
        if (!("conflicts" in step)) return this.#accept({ entry, version, step });
        if (!this.rejected.has(entry)) this.rejected.set(entry, { conflicts: step.conflicts });
      }
    } catch (error) {
      this.rejected.set(entry, { error });
    }
  }

  #accept(accepted: Accepted): void {
    const { entry } = accepted;
    this.accepted.push(accepted);
    this.rejected.delete(entry);
    for (const key of [entry.key, ...entry.includes.map(({ saved }) => saved)])
      if (!this.#holders.has(key)) this.#holders.set(key, accepted);
  }

  /** Finds the first entry with which the command fails. It passes with the first `passing`, and fails with all. */
  async #bisect(passing: number, ofAll: Baseline): Promise<{ position: number; failure: Baseline }> {
    const without = passing === 0 ? await this.#test(0) : undefined;
    if (without) {
      const remedy = "Make it pass first, or name another command with --verify, or skip it with --no-verify.";
      throw new BrokenWithout(
        "VERIFY_FAILED",
        `The verify command fails without any of these changes too, so none is to blame. Nothing was changed. ${remedy}\nIt ${failureText(without)}`,
      );
    }
    let [good, bad, failure] = [passing, this.accepted.length, ofAll];
    while (bad - good > 1) {
      const middle = (good + bad) >> 1;
      const found = await this.#test(middle);
      if (found) [bad, failure] = [middle, found];
      else good = middle;
    }
    return { position: good, failure };
  }

  async #test(count: number): Promise<Baseline | undefined> {
    const { tester } = this.#options;
    return tester?.failureOf(await this.merger.tree(count), this.accepted.slice(0, count));
  }

  #keep(count: number): void {
    const kept = this.accepted.splice(0).slice(0, count);
    this.merger.keep(count);
    this.#holders.clear();
    this.#preflight &&= new Preflight(this.#git.cwd);
    for (const accepted of kept) {
      this.#accept(accepted);
      this.#preflight?.record(accepted.step.differences);
    }
  }
}
