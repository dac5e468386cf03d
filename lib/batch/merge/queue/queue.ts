// The merge queue. `Integration` sets one up for an apply, and has `Repairer` mend what it leaves out. `search.ts` decides
// which submissions to merge and test, `TestResults` remembers the results, and `Tester` runs the checks.

import { Preflight } from "../../../git/checkout/preflight.ts";
import type { Git } from "../../../git/git.ts";
import type { HunkRule } from "../../../git/merge/hunk-rules.ts";
import { type Conflict, Merger, type Step } from "../../../git/merge/merger.ts";
import { SubagentError } from "../../../shared/errors.ts";
import type { ChangedRun } from "../context.ts";
import { type Submission, type Version, versionOf } from "../submission.ts";
import type { Check } from "./checks.ts";
import { mergePassing, type Stack } from "./search.ts";
import type { Candidate, Failure, TestResults } from "./test-results.ts";
import { failureText } from "./tester.ts";

/** A submission that has been merged, the version of it that was, and what that changed. */
export interface Accepted {
  submission: Submission;
  version: Version;
  step: Step;
}

/** Why a submission was left out. */
export type Rejection =
  | { kind: "conflict"; conflicts: string[] }
  | { kind: "failure"; failure: Failure }
  /** Git failed, or something on disk is in the way. No repair can help. */
  | { kind: "error"; error: unknown };

interface QueueOptions {
  /** Whether the result will be written to the checkout, where a file that git does not know may be in the way. */
  isForDisk: boolean;
  hunkRule?: HunkRule;
  /** Absent if there is no verify command. */
  test?: { results: TestResults; checksOf(merged: ChangedRun[]): Check[] };
  signal: AbortSignal;
}

/** The verify command fails whatever is merged, so no submission is to blame. */
export class BrokenWithoutChanges extends SubagentError {}

/**
 * Merges submissions onto a tree in order, and leaves out each that conflicts or that breaks the verify command. Between
 * calls, the accepted submissions are known to pass together. It works on git objects alone.
 */
export class MergeQueue {
  readonly accepted: Accepted[] = [];
  /** Each submission that needed no merge, with its *container*: the accepted one that has its changes already. */
  readonly contained = new Map<Submission, Accepted>();
  readonly rejected = new Map<Submission, Rejection>();
  readonly merger: Merger;
  readonly #git: Git;
  readonly #start: string;
  readonly #options: QueueOptions;
  /** By a submission's key or an included commit, the first accepted submission that has those changes. */
  readonly #containers = new Map<string, Accepted>();
  #preflight: Preflight | undefined;

  constructor(git: Git, tree: string, options: QueueOptions) {
    this.#git = git;
    this.#start = tree;
    this.#options = options;
    this.merger = new Merger(git, tree);
    this.#preflight = options.isForDisk ? new Preflight(git.cwd) : undefined;
  }

  /** Throws `BrokenWithoutChanges` if the result fails, and the starting tree does too. */
  async add(submissions: Submission[]): Promise<void> {
    const { test } = this.#options;
    if (!test) {
      for (const submission of submissions) await this.#merge(submission);
      return;
    }
    const stack: Stack<Submission> = {
      size: () => this.accepted.length,
      merge: (submission) => this.#merge(submission),
      candidate: (count) => this.#candidate(count),
      treeWith: (count, position) => this.#treeWith(count, position),
      keep: (count) => this.#keep(count),
      blame: (position, failure) => this.#blame(position, failure),
    };
    const outcome = await mergePassing(submissions, stack, test.results);
    if (outcome.kind === "passing") return;
    const remedy = "Make it pass first, or name another command with --verify, or skip it with --no-verify.";
    throw new BrokenWithoutChanges(
      "VERIFY_FAILED",
      `The verify command fails without any of these changes too, so none is to blame. Nothing was changed. ${remedy}\nWith the changes merged, it ${failureText(outcome.failure)}`,
    );
  }

  /** The checks of the first accepted submissions, and of the submissions whose changes those have brought. */
  checksOf(count: number = this.accepted.length): Check[] {
    const merged = new Set(this.accepted.slice(0, count));
    const brought = [...this.contained].filter(([, container]) => merged.has(container));
    const runs = [...[...merged].map(({ submission }) => submission.run), ...brought.map(([{ run }]) => run)];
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
    return step.kind === "conflict" ? undefined : merger.tree();
  }

  async #merge(submission: Submission): Promise<void> {
    this.#options.signal.throwIfAborted();
    this.rejected.delete(submission);
    this.contained.delete(submission);
    const container = this.#containers.get(submission.key);
    if (container) {
      this.contained.set(submission, container);
      return;
    }
    try {
      for (const given of submission.versions) {
        const version = await this.#withoutAcceptedWork(submission, given);
        const step = await this.#mergeVersion(version);
        if (step.kind === "merged") {
          this.#accept({ submission, version, step });
          return;
        }
        // If no version merges, the conflicts to report are those of the newest.
        if (!this.rejected.has(submission))
          this.rejected.set(submission, { kind: "conflict", conflicts: step.conflicts });
      }
    } catch (error) {
      this.rejected.set(submission, { kind: "error", error });
    }
  }

  /** If a run built on work that has been accepted already, its own change starts from there. */
  async #withoutAcceptedWork(submission: Submission, version: Version): Promise<Version> {
    if (version.by !== submission.run) return version;
    const included = submission.includes.find(({ saved }) => this.#containers.has(saved));
    return included ? versionOf(this.#git, version.by, included.saved, version.theirs) : version;
  }

  /** Throws if something on disk is in the way. */
  #mergeVersion(version: Version): Promise<Step | Conflict> {
    const { hunkRule } = this.#options;
    return this.merger.add(version, {
      hunkRule,
      approve: async (differences) => this.#preflight?.approve(differences),
    });
  }

  #accept(accepted: Accepted): void {
    const { submission } = accepted;
    this.accepted.push(accepted);
    this.rejected.delete(submission);
    for (const key of [submission.key, ...submission.includes.map(({ saved }) => saved)])
      if (!this.#containers.has(key)) this.#containers.set(key, accepted);
  }

  #blame(position: number, failure: Failure): Submission {
    const { submission } = this.accepted[position] as Accepted;
    this.#keep(position);
    this.rejected.set(submission, { kind: "failure", failure });
    return submission;
  }

  /** Takes back all but the first accepted submissions. */
  #keep(count: number): void {
    const kept = this.accepted.splice(0).slice(0, count);
    this.merger.keep(count);
    this.#containers.clear();
    if (this.#preflight) this.#preflight = new Preflight(this.#git.cwd);
    for (const accepted of kept) {
      this.#accept(accepted);
      this.#preflight?.record(accepted.step.differences);
    }
  }
}

/** Whether the tree had the changes before. A repair with no changes at all counts as applied instead. */
export function wasAlreadyThere({ version, step }: Accepted): boolean {
  return step.differences.length === 0 && version.differences.length > 0;
}
