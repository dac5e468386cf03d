import { keepBothAdditions } from "../../../git/merge/hunk-rules.ts";
import { INSTALL_REMEDY } from "../../../worktrees/packages/follow.ts";
import type { ChangedRun, MergeContext } from "../context.ts";
import { addWarning, type Resolution, type Resolutions } from "../resolution.ts";
import { flagsIn, heldBackRepair, type Submission } from "../submission.ts";
import { type Check, Checks } from "./checks.ts";
import { type Accepted, MergeQueue, wasAlreadyThere } from "./queue.ts";
import { explainRejection, isRepairable } from "./rejection.ts";
import { Repairer } from "./repairer.ts";
import { TestResults } from "./test-results.ts";
import { failureText, Tester } from "./tester.ts";

const ALREADY_THERE: Resolution = { outcome: "already", reason: "Its changes were there already.", isFound: true };

/** One apply's merging, testing and repairing. It may be done again on other files, and keeps what it has learnt. */
export class Integration {
  readonly #submissions: Submission[];
  readonly #applied: ChangedRun[];
  readonly #context: MergeContext;
  readonly #checks: Checks;
  /** Absent if there is no verify command. */
  readonly #testing: { tester: Tester; results: TestResults } | undefined;
  /** Absent without `--repair`. */
  readonly #repairer: Repairer | undefined;
  /** For a branch: by rejected submission, the files that had uncommitted changes of the user's when its run started. */
  readonly #uncommitted = new Map<Submission, Set<string>>();

  /** `applied` are the selected runs that the target has already. The submissions must not break their checks either. */
  constructor(submissions: Submission[], applied: ChangedRun[], context: MergeContext) {
    const { options } = context;
    this.#submissions = submissions.toSorted((a, b) => repairedAt(a) - repairedAt(b));
    this.#applied = applied;
    this.#context = context;
    const due = submissions.map(({ run }) => run);
    const all = [...due, ...applied];
    this.#checks = new Checks(due, applied, options);
    if (due.length > 0 && this.#checks.ownedBy(all).length > 0) {
      const tester = new Tester(all, context);
      this.#testing = { tester, results: new TestResults(tester) };
    }
    if (options.repair && !options.dryRun) this.#repairer = new Repairer(context, this.#checks);
  }

  /** Whether the result depends on all the files that it was merged onto, and not only on those that it changes. */
  get dependsOnAllFiles(): boolean {
    return this.#testing !== undefined || this.#repairer !== undefined;
  }

  /** Merges, tests and repairs on top of the tree, and writes no file. The queue that it resolves to has the result. */
  async mergeOnto(tree: string): Promise<MergeQueue> {
    const queue = await this.#newQueue(tree);
    await queue.add(this.#submissions);
    if (this.#context.options.branch) await this.#findUncommitted(queue);
    await this.#repairer?.repairAll(queue, (submission, rejection) =>
      isRepairable(rejection, this.#uncommitted.get(submission)),
    );
    return queue;
  }

  resolutionsOf({ accepted, contained, rejected }: MergeQueue): Resolutions {
    const resolutions: Resolutions = new Map();
    for (const [submission, container] of contained)
      resolutions.set(
        submission.run.id,
        wasAlreadyThere(container) ? ALREADY_THERE : { outcome: "applied", ...flagsIn(submission) },
      );
    for (const one of accepted)
      resolutions.set(one.submission.run.id, wasAlreadyThere(one) ? ALREADY_THERE : appliedAs(one));
    for (const [submission, rejection] of rejected) {
      const circumstances = {
        accepted,
        uncommitted: this.#uncommitted.get(submission),
        setback: heldBackRepair(submission, this.#context) ?? this.#repairer?.setbackOf(submission),
      };
      resolutions.set(submission.run.id, explainRejection(submission, rejection, circumstances));
    }
    for (const [{ run }, repairCostUsd] of this.#repairer?.costs ?? [])
      resolutions.set(run.id, { ...(resolutions.get(run.id) as Resolution), repairCostUsd });
    this.#warnOfTests(resolutions, accepted);
    return resolutions;
  }

  async #newQueue(tree: string): Promise<MergeQueue> {
    const { git, options, signal } = this.#context;
    const isForDisk = !options.branch;
    if (!this.#testing) return new MergeQueue(git, tree, { isForDisk, signal });
    const { results } = this.#testing;
    const ofApplied = await this.#passingChecksOfApplied(tree, results);
    const checksOf = (merged: ChangedRun[]): Check[] => [
      ...new Set([...this.#checks.ofTreeWith(merged), ...ofApplied]),
    ];
    // Only a test can show that keeping both additions was right.
    return new MergeQueue(git, tree, { isForDisk, signal, test: { results, checksOf }, hunkRule: keepBothAdditions });
  }

  /** The applied runs' own checks that the tree still passes. One that the user has since broken is no submission's fault. */
  async #passingChecksOfApplied(tree: string, results: TestResults): Promise<Check[]> {
    const due = new Set(this.#checks.ownedBy(this.#submissions.map(({ run }) => run)));
    const checks = this.#checks.ownedBy(this.#applied).filter((check) => !due.has(check));
    const start = { tree, start: tree, runCount: 0 };
    const broken = new Set<Check>();
    for (const check of await results.failingChecksOf({ ...start, checks }))
      if (await results.confirmedFailureOf({ ...start, checks: [check] })) broken.add(check);
    return checks.filter((check) => !broken.has(check));
  }

  /** A branch lacks the user's uncommitted work, which may be why a run was left out. */
  async #findUncommitted({ rejected }: MergeQueue): Promise<void> {
    for (const submission of rejected.keys()) {
      const { base, head = base } = submission.run.checkout;
      this.#uncommitted.set(submission, new Set(await this.#context.git.changedFiles(head, base)));
    }
  }

  #warnOfTests(resolutions: Resolutions, accepted: Accepted[]): void {
    if (!this.#testing) return;
    const { tester, results } = this.#testing;
    if (results.flaky) {
      const warning = `The verify command is flaky: it both failed and passed with the same files. When it failed, it ${failureText(results.flaky)}`;
      for (const id of resolutions.keys()) addWarning(resolutions, id, warning);
    }
    for (const doubt of tester.doubts) {
      const warning = `The test may have had the wrong packages. ${doubt} ${INSTALL_REMEDY}`;
      for (const { submission } of accepted) addWarning(resolutions, submission.run.id, warning);
    }
  }
}

/** A repair was made on top of the other runs, so it is merged after them. Zero for a run that has none. */
function repairedAt({ run, versions: [newest] }: Submission): number {
  return newest.by === run ? 0 : (newest.by.startedAt ?? 0);
}

function appliedAs({ submission, version, step }: Accepted): Resolution {
  const resolution: Resolution = { outcome: "applied" };
  if (version.by !== submission.run) {
    resolution.repairedBy = version.by.id;
    resolution.files = version.by.changes?.files ?? [];
  }
  if (step.mergedByRule.length > 0) resolution.joined = step.mergedByRule;
  return { ...resolution, ...flagsIn(submission, version.by) };
}
