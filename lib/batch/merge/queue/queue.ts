import { Preflight } from "../../../git/checkout/preflight.ts";
import type { Git } from "../../../git/git.ts";
import type { HunkRule } from "../../../git/merge/hunk-rules.ts";
import { Merger, type Step } from "../../../git/merge/merger.ts";
import { SubagentError } from "../../../shared/errors.ts";
import type { ChangedRun } from "../context.ts";
import { type Entry, type Version, versionOf } from "../submission.ts";
import type { Check } from "./checks.ts";
import { mergePassing, type Stack } from "./search.ts";
import type { Candidate, Failure, TestResults } from "./test-results.ts";
import { failureText } from "./tester.ts";

export interface Accepted {
  entry: Entry;
  version: Version;
  step: Step;
}

/** Why an entry was left out. */
export type Rejection = { conflicts: string[] } | { failure: Failure } | { error: unknown };

interface QueueOptions {
  /** Whether the result will be written to the checkout, where a file that git does not know may be in the way. */
  isForDisk: boolean;
  hunkRule?: HunkRule;
  /** Absent if there is no verify command. */
  test?: { results: TestResults; checksOf(merged: ChangedRun[]): Check[] };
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
  readonly #start: string;
  readonly #options: QueueOptions;
  /** The accepted entry that has each key or included commit. */
  readonly #holders = new Map<string, Accepted>();
  #preflight: Preflight | undefined;

  constructor(git: Git, tree: string, options: QueueOptions) {
    this.#git = git;
    this.#start = tree;
    this.#options = options;
    this.merger = new Merger(git, tree);
    this.#preflight = options.isForDisk ? new Preflight(git.cwd) : undefined;
  }

  /** Throws `BrokenWithout` if the result fails, and the starting tree does too. */
  async add(entries: Entry[]): Promise<void> {
    const { test } = this.#options;
    if (!test) {
      for (const entry of entries) await this.#merge(entry);
      return;
    }
    const stack: Stack<Entry> = {
      size: () => this.accepted.length,
      merge: (entry) => this.#merge(entry),
      candidate: (count) => this.#candidate(count),
      treeWith: (count, position) => this.#treeWith(count, position),
      keep: (count) => this.#keep(count),
      blame: (position, failure) => this.#blame(position, failure),
    };
    const outcome = await mergePassing(entries, stack, test.results);
    if (outcome.kind === "passing") return;
    const remedy = "Make it pass first, or name another command with --verify, or skip it with --no-verify.";
    throw new BrokenWithout(
      "VERIFY_FAILED",
      `The verify command fails without any of these changes too, so none is to blame. Nothing was changed. ${remedy}\nWith the changes merged, it ${failureText(outcome.failure)}`,
    );
  }

  /** The checks of the first accepted entries, and of the entries whose changes those have brought. */
  checksOf(count: number = this.accepted.length): Check[] {
    const merged = new Set(this.accepted.slice(0, count));
    const brought = [...this.contained].filter(([, holder]) => merged.has(holder));
    const runs = [...[...merged].map(({ entry }) => entry.run), ...brought.map(([{ run }]) => run)];
    return this.#options.test?.checksOf(runs) ?? [];
  }

  async #candidate(count: number): Promise<Candidate> {
    const tree = await this.merger.tree(count);
    return { tree, start: this.#start, runCount: count, checks: this.checksOf(count) };
  }

  async #treeWith(count: number, position: number): Promise<string | undefined> {
    const { version } = this.accepted[position] as Accepted;
    const merger = new Merger(this.#git, await this.merger.tree(count));
    const step = await merger.add(version, { hunkRule: this.#options.hunkRule });
    return "conflicts" in step ? undefined : merger.tree();
  }

  async #merge(entry: Entry): Promise<void> {
    this.#options.signal.throwIfAborted();
    this.rejected.delete(entry);
    this.contained.delete(entry);
    const holder = this.#holders.get(entry.key);
    if (holder) {
      this.contained.set(entry, holder);
      return;
    }
    try {
      for (const given of entry.versions) {
        const version = await this.#withoutAcceptedWork(entry, given);
        const step = await this.#mergeVersion(version);
        if (!("conflicts" in step)) return this.#accept({ entry, version, step });
        // If no version merges, the conflicts to report are those of the newest.
        if (!this.rejected.has(entry)) this.rejected.set(entry, { conflicts: step.conflicts });
      }
    } catch (error) {
      this.rejected.set(entry, { error });
    }
  }

  /** If a run built on work that has been accepted already, its own change starts from there. */
  async #withoutAcceptedWork(entry: Entry, version: Version): Promise<Version> {
    if (version.by !== entry.run) return version;
    const included = entry.includes.find(({ saved }) => this.#holders.has(saved));
    return included ? versionOf(this.#git, version.by, included.saved, version.theirs) : version;
  }

  /** Throws if something on disk is in the way. */
  async #mergeVersion(version: Version): Promise<Step | { conflicts: string[] }> {
    const { hunkRule } = this.#options;
    const approve = this.#preflight?.approve.bind(this.#preflight);
    return await this.merger.add(version, { hunkRule, approve });
  }

  #accept(accepted: Accepted): void {
    const { entry } = accepted;
    this.accepted.push(accepted);
    this.rejected.delete(entry);
    for (const key of [entry.key, ...entry.includes.map(({ saved }) => saved)])
      if (!this.#holders.has(key)) this.#holders.set(key, accepted);
  }

  #blame(position: number, failure: Failure): Entry {
    const { entry } = this.accepted[position] as Accepted;
    this.#keep(position);
    this.rejected.set(entry, { failure });
    return entry;
  }

  /** Takes back all but the first accepted entries. */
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
