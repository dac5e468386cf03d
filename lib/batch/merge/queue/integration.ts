import { shortId } from "../../../domain/views.ts";
import { NameConflict } from "../../../git/checkout/preflight.ts";
import { keepBothAdditions } from "../../../git/merge/hunk-rules.ts";
import { messageOf } from "../../../shared/errors.ts";
import { listed } from "../../../shared/text/wording.ts";
import { INSTALL_REMEDY } from "../../../worktrees/packages/follow.ts";
import {
  addWarning,
  type ChangedRun,
  type MergeContext,
  type Resolution,
  type Resolutions,
  refused,
} from "../context.ts";
import { type Entry, flagsIn, heldBackRepair } from "../submission.ts";
import { type Check, Checks } from "./checks.ts";
import { type Accepted, MergeQueue, type Rejection } from "./queue.ts";
import { Repairer } from "./repairer.ts";
import { TestResults } from "./test-results.ts";
import { failureText, Tester } from "./tester.ts";

const MOST_NAMED = 3;
const FOUND: Resolution = { outcome: "already", reason: "Its changes were there already.", isFound: true };

/** One apply's merging, testing and repairing. It may be done again on other files, and keeps what it has learnt. */
export class Integration {
  readonly #entries: Entry[];
  readonly #context: MergeContext;
  readonly #applied: ChangedRun[];
  readonly #checks: Checks;
  readonly #tester: Tester | undefined;
  readonly #results: TestResults | undefined;
  readonly #repairer: Repairer | undefined;
  /** For a branch: each entry's files that had uncommitted changes of the user's when its run started. */
  readonly #uncommitted = new Map<Entry, Set<string>>();

  /** `applied` are the selected runs that the target has already. The entries must not break their checks either. */
  constructor(entries: Entry[], applied: ChangedRun[], context: MergeContext) {
    // A repair was made on top of the other runs, so it comes after them.
    const rank = ({ run, versions: [newest] }: Entry): number => (newest?.by === run ? 0 : (newest?.by.startedAt ?? 0));
    this.#entries = entries.toSorted((a, b) => rank(a) - rank(b));
    this.#context = context;
    const due = entries.map(({ run }) => run);
    const all = [...due, ...applied];
    this.#applied = applied;
    this.#checks = new Checks(due, applied, context.options);
    this.#tester = due.length > 0 && this.#checks.ownedBy(all).length > 0 ? new Tester(all, context) : undefined;
    this.#results = this.#tester && new TestResults(this.#tester);
    const { repair, dryRun } = context.options;
    this.#repairer = repair && !dryRun ? new Repairer(context, this.#checks) : undefined;
  }

  /** Whether the result depends on all the files that it was merged onto, and not only on those that it changes. */
  get dependsOnAllFiles(): boolean {
    return !!(this.#tester ?? this.#repairer);
  }

  async onto(tree: string): Promise<MergeQueue> {
    const { git, options, signal } = this.#context;
    const results = this.#results;
    const standing = results ? await this.#standingChecks(tree, results) : [];
    const checksOf = (merged: ChangedRun[]): Check[] => [...new Set([...this.#checks.of(merged), ...standing])];
    // Only a test can show that keeping both additions was right.
    const rules = results && { test: { results, checksOf }, hunkRule: keepBothAdditions };
    const queue = new MergeQueue(git, tree, { ...rules, isForDisk: !options.branch, signal });
    await queue.add(this.#entries);
    for (const entry of options.branch ? queue.rejected.keys() : []) {
      const { base, head = base } = entry.run.checkout;
      this.#uncommitted.set(entry, new Set(await git.changedFiles(head, base)));
    }
    await this.#repairer
      ?.repairAll(queue, (entry, why) => this.#mayRepair(entry, why))
      .finally(() => this.#repairer?.close());
    return queue;
  }

  resolutionsOf({ accepted, contained, rejected }: MergeQueue): Resolutions {
    const resolutions: Resolutions = new Map();
    for (const [entry, holder] of contained)
      resolutions.set(entry.run.id, isFound(holder) ? FOUND : { outcome: "applied", ...flagsIn(entry) });
    for (const one of accepted) {
      const { entry, version, step } = one;
      const repair = version.by !== entry.run && { repairedBy: version.by.id, files: version.by.changes?.files ?? [] };
      const joined = step.mergedByRule.length > 0 && { joined: step.mergedByRule };
      const flags = flagsIn(entry, version.by);
      resolutions.set(entry.run.id, isFound(one) ? FOUND : { outcome: "applied", ...repair, ...joined, ...flags });
    }
    for (const [entry, rejection] of rejected)
      resolutions.set(entry.run.id, this.#refusalOf(entry, rejection, accepted));
    for (const [{ run }, repairCostUsd] of this.#repairer?.costs ?? [])
      resolutions.set(run.id, { ...(resolutions.get(run.id) as Resolution), repairCostUsd });
    const flaky = this.#results?.flaky;
    if (flaky) {
      const warning = `The verify command is flaky: it both failed and passed with the same files. When it failed, it ${failureText(flaky)}`;
      for (const id of resolutions.keys()) addWarning(resolutions, id, warning);
    }
    for (const doubt of this.#tester?.doubts ?? [])
      for (const { entry } of accepted)
        addWarning(resolutions, entry.run.id, `The test may have had the wrong packages. ${doubt} ${INSTALL_REMEDY}`);
    return resolutions;
  }

  /** The applied runs' own checks that the tree still passes. One that the user has since broken is no entry's fault. */
  async #standingChecks(tree: string, results: TestResults): Promise<Check[]> {
    const due = new Set(this.#checks.ownedBy(this.#entries.map(({ run }) => run)));
    const checks = this.#checks.ownedBy(this.#applied).filter((check) => !due.has(check));
    const start = { tree, start: tree, runCount: 0 };
    const broken = new Set<Check>();
    for (const check of await results.failingChecksOf({ ...start, checks }))
      if (await results.confirmedFailureOf({ ...start, checks: [check] })) broken.add(check);
    return checks.filter((check) => !broken.has(check));
  }

  #mayRepair(entry: Entry, rejection: Rejection): boolean {
    return !("error" in rejection) && this.#neededUncommitted(entry, rejection).length === 0;
  }

  #neededUncommitted(entry: Entry, rejection: Rejection): string[] {
    return "conflicts" in rejection
      ? rejection.conflicts.filter((path) => this.#uncommitted.get(entry)?.has(path))
      : [];
  }

  #refusalOf(entry: Entry, rejection: Rejection, accepted: Accepted[]): Resolution {
    const state = "Nothing was changed.";
    if ("error" in rejection) {
      const { error } = rejection;
      return {
        ...refused(`${messageOf(error)}. ${state}`),
        ...(error instanceof NameConflict && { conflicts: error.paths }),
      };
    }
    const isRepairable = this.#mayRepair(entry, rejection);
    const setback =
      heldBackRepair(entry, this.#context) ??
      this.#repairer?.setbacks.get(entry) ??
      (this.#repairer && "it did not help");
    const lastRepair = entry.repairs.at(-1);
    const repair = setback
      ? `Its repair${lastRepair ? `, run ${shortId(lastRepair.id)},` : ""} failed: ${setback.replace(/\.$/, "")}.`
      : "Add --repair to have its subagent correct that.";
    if ("failure" in rejection) {
      const { failure } = rejection;
      const hint = this.#uncommitted.get(entry)?.size
        ? " It may depend on your uncommitted work, which the branch does not have."
        : "";
      const reason = `It breaks the merged result, and was left out.${hint} ${isRepairable ? repair : state} With it, the verify command ${failureText(failure)}`;
      return { outcome: "refused", code: "VERIFY_FAILED", reason, output: failure.output, isRepairable };
    }
    const needed = this.#neededUncommitted(entry, rejection);
    const { conflicts } = rejection;
    const byHand = `To merge it by hand, use the branch ${entry.run.changes.branch}, or "subagents diff ${shortId(entry.run.id)}".`;
    const reason =
      needed.length > 0
        ? `It depends on your uncommitted work in ${needed.join(", ")}. Commit that first.`
        : [
            `The changes conflict with your files or an earlier run's in ${conflicts.join(", ")}. ${state}`,
            alsoChangedBy(conflicts, accepted),
            isRepairable && repair,
            byHand,
          ]
            .filter(Boolean)
            .join(" ");
    return { ...refused(reason), conflicts, isRepairable };
  }
}

/** Names the first few of the accepted runs that change these files, if any do. */
function alsoChangedBy(paths: string[], accepted: Accepted[]): string | undefined {
  const wanted = new Set(paths);
  const names = accepted
    .filter(({ version }) => version.differences.some(({ path }) => wanted.has(path)))
    .map(({ entry: { run } }) => (run.label ? `${shortId(run.id)} (${run.label})` : shortId(run.id)));
  return names.length > 0 ? `Also changed by ${listed(names, MOST_NAMED)}.` : undefined;
}

/** Whether the target had the run's changes before. A repair that changes nothing has done its work, and is applied. */
export function isFound({ version, step }: Accepted): boolean {
  return step.differences.length === 0 && version.differences.length > 0;
}
