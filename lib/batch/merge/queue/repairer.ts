// A *repair* is a new run that continues the conversation of a run which the queue left out. Its worktree has all that
// the queue accepted, with that run's changes merged in, conflict markers and all. What it saves becomes a new version of
// the run's submission, which goes through the queue again.

import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { checkPrices } from "../../../config/plan.ts";
import type { RunRecord } from "../../../domain/record.ts";
import { nameOf } from "../../../domain/views.ts";
import { messageOf } from "../../../shared/errors.ts";
import { plain } from "../../../shared/text/plain.ts";
import type { TaskExecution } from "../../task-runner.ts";
import { hasChanges, type MergeContext } from "../context.ts";
import { addRepair, heldBackRepair, pathsOf, type Submission, versionOf } from "../submission.ts";
import { type Checks, type Command, directoryOf } from "./checks.ts";
import type { MergeQueue, Rejection } from "./queue.ts";
import { repairCommand } from "./repair-command.ts";
import { type Funds, RepairFunds } from "./repair-funds.ts";
import { parentFor, workFrom } from "./worktree.ts";

/** How many repairs one apply gives each run. */
const MOST_REPAIRS = 2;

/** A setback is a phrase that says why the repair did not help. */
type RepairResult =
  { next: "mergeAgain" } | { next: "repairAgain"; setback: string } | { next: "giveUp"; setback: string };

/** A submission that is to be repaired, and the queue that left it out. */
interface Rejected {
  submission: Submission;
  rejection: Rejection;
  queue: MergeQueue;
}

/** What a repair starts from. */
interface Start {
  /** The run whose conversation goes on. */
  continued: RunRecord;
  /** The files of its worktree, and those of them that it is told have conflicts. */
  tree: string;
  conflicts: string[];
}

export class Repairer {
  /** In US dollars, what each submission's repairs have cost in this apply. */
  readonly costs = new Map<Submission, number>();
  readonly #context: MergeContext;
  readonly #checks: Checks;
  readonly #funds: RepairFunds;
  readonly #repairCounts = new Map<Submission, number>();
  readonly #setbacks = new Map<Submission, string>();

  constructor(context: MergeContext, checks: Checks) {
    this.#context = context;
    this.#checks = checks;
    this.#funds = new RepairFunds(context);
  }

  /** Repairs in waves, and merges each wave before the next starts. */
  async repairAll(
    queue: MergeQueue,
    mayRepair: (submission: Submission, rejection: Rejection) => boolean,
  ): Promise<void> {
    try {
      for (;;) {
        const due = [...queue.rejected]
          .filter(([submission, rejection]) => this.#isWorthRepairing(submission) && mayRepair(submission, rejection))
          .map(([submission, rejection]) => ({ submission, rejection, queue }));
        if (due.length === 0) return;
        await queue.add(await this.#repairWave(withoutOverlaps(due), queue));
      }
    } finally {
      await this.#funds.close();
    }
  }

  /** For a submission that is still left out: why its latest repair did not help. */
  setbackOf(submission: Submission): string {
    return this.#setbacks.get(submission) ?? "it did not help";
  }

  /** Resolves to the submissions that are worth merging again. */
  async #repairWave(wave: Rejected[], queue: MergeQueue): Promise<Submission[]> {
    // The merger remembers this tree, so the repairs do not each write it.
    await queue.merger.tree();
    const concurrency = await this.#funds.concurrencyOf(wave.map(({ submission }) => submission.run));
    const repaired = await pLimit(concurrency).map(wave, async (rejected) => {
      const { submission } = rejected;
      const result = await this.#repair(rejected).catch((error) => giveUp(messageOf(error)));
      this.#repairCounts.set(submission, result.next === "giveUp" ? MOST_REPAIRS : this.#repairCountOf(submission) + 1);
      if (result.next === "mergeAgain") return [submission];
      this.#setbacks.set(submission, result.setback);
      return [];
    });
    this.#context.signal.throwIfAborted();
    return repaired.flat();
  }

  async #repair(rejected: Rejected): Promise<RepairResult> {
    const { store, signal, onProgress } = this.#context;
    const { submission } = rejected;
    const { run } = submission;
    const funds = await this.#funds.of(run);
    if (funds.isSpent()) return giveUp("the cap on cost has been reached. Give a higher one with --max-cost");
    const start = await this.#startOf(rejected);
    if (!start) return { next: "mergeAgain" };
    const planned = await this.#plan(rejected, start, funds);

    onProgress?.(`Repairing ${nameOf(run)}`);
    this.#setbacks.delete(submission);
    const id = randomUUID();
    const task = { ...planned, budget: funds.cap.open(id), keepGoing: true, claim: () => this.#claim(run, id) };
    const outcome = await funds.runner.run(task, signal);
    const { record } = await store.find(id);
    this.costs.set(submission, (this.costs.get(submission) ?? 0) + record.progress.accounting.cost);

    const verdict = await addRepair(submission, record, this.#context);
    if (verdict === "usable") return { next: "mergeAgain" };
    if (verdict === "conflicted") return { next: "repairAgain", setback: "it left conflict markers" };
    if (verdict === "heldBack") return giveUp("it is held back");
    // A repair that failed has had its own retries and verify rounds.
    if (outcome?.state !== "completed") return giveUp(outcome?.error?.message ?? "it was stopped");
    if (record.worktree) return giveUp(`its work could not be saved, and is in ${record.worktree.path}`);
    return giveUp("it was discarded");
  }

  /** Undefined if the conflict has gone, so that there is nothing to repair. */
  async #startOf({ submission, rejection, queue }: Rejected): Promise<Start | undefined> {
    const { run, repairs, versions } = submission;
    // A repair that failed or was cut short has paid turns and edits, so the next one goes on from them.
    const continued = repairs.findLast((repair) => hasChanges(repair) || repair.state === "completed") ?? run;
    const isUnfinished = continued.id !== versions[0].by.id && hasChanges(continued);
    const version = isUnfinished
      ? await versionOf(this.#context.git, continued, continued.checkout.base, continued.checkout.saved)
      : versions[0];
    const { tree, conflicts } = await queue.merger.preview(version);
    if (conflicts.length > 0 || rejection.kind !== "conflict") return { continued, tree, conflicts };
    // An unfinished repair merges cleanly even if it has left markers in these files.
    return isUnfinished ? { continued, tree, conflicts: rejection.conflicts } : undefined;
  }

  async #plan(rejected: Rejected, start: Start, funds: Funds): Promise<Pick<TaskExecution, "plan" | "services">> {
    const context = this.#context;
    const { options, target } = context;
    const { submission, rejection, queue } = rejected;
    const { run } = submission;
    const message = instructions(start.conflicts, rejection);
    const request = { id: start.continued.id, message, mode: "background" } as const;
    const verify = repairCommand(this.#commandsFor(rejected), directoryOf(run));
    const verification = { ...verify, ...(options.install && { install: options.install }) };
    const manager = await context.manager();
    const caller = await parentFor(run, context);
    const { plan, parent } = await manager.plan({ kind: "continue", request, verification }, caller);
    checkPrices([plan.session, ...plan.fallbacks], [plan.settings.budget, funds.limits]);

    const from = {
      ...plan.from,
      record: { ...plan.from?.record, repairs: run.id },
      work: await workFrom(context, await queue.merger.tree(), start.tree),
    };
    const settings = { ...plan.settings, verify: options.verify === false ? undefined : plan.settings.verify };
    const repository = { ...target, prefix: run.checkout.prefix };
    return { plan: { ...plan, from, settings, repository }, services: parent };
  }

  /** The run's own check, and the one that it broke, unless that one's task has been left out too. */
  #commandsFor({ submission: { run }, rejection, queue }: Rejected): Command[] {
    const merged = [...queue.checksOf(), ...this.#checks.ofTreeWith([run])];
    const broken = rejection.kind === "failure" ? merged.filter((check) => check === rejection.failure.check) : [];
    return [...new Set([...this.#checks.ofRepair(run), ...broken])];
  }

  /** Records the repair before it starts, so that after a kill the next apply finds it and the batch's cap counts it. */
  async #claim({ id, batch }: RunRecord, repairId: string): Promise<{ id: string; resumes: boolean }> {
    const { store } = this.#context;
    await store.amend(id, ({ repairedBy = [] }) => ({ repairedBy: [...repairedBy, repairId] }));
    const stored = batch ? await store.openBatch(batch) : undefined;
    if (stored?.read())
      await stored.putClaim(repairId, { runId: repairId, prompt: "", options: "", earlierCost: 0, earlierTokens: 0 });
    return { id: repairId, resumes: false };
  }

  #isWorthRepairing(submission: Submission): boolean {
    return this.#repairCountOf(submission) < MOST_REPAIRS && !heldBackRepair(submission, this.#context);
  }

  #repairCountOf(submission: Submission): number {
    return this.#repairCounts.get(submission) ?? 0;
  }
}

/** Runs that change the same file are repaired in different waves, or they would conflict again. */
function withoutOverlaps(due: Rejected[]): Rejected[] {
  const wave: Rejected[] = [];
  const taken = new Set<string>();
  for (const rejected of due) {
    const paths = pathsOf(rejected.submission);
    if (paths.some((path) => taken.has(path))) continue;
    for (const path of paths) taken.add(path);
    wave.push(rejected);
  }
  return wave;
}

function giveUp(setback: string): RepairResult {
  return { next: "giveUp", setback };
}

function instructions(conflicts: string[], rejection: Rejection): string {
  const paragraphs = [
    "Other changes have been merged since you began, and your worktree now has them together with yours.",
    conflicts.length > 0 &&
      `They conflict with yours in ${conflicts.join(", ")}. Between the conflict markers, the others' version comes first, then the original, and then yours. Remove every marker.`,
    rejection.kind === "failure" &&
      `With your change merged, the command ${rejection.failure.trouble}.\nOutput:\n${plain(rejection.failure.output).trim() || "(none)"}`,
    "Correct your change so that it does its task and keeps what the others did. Leave every check as strict as it is. Then give your whole answer again.",
  ];
  return paragraphs.filter(Boolean).join("\n\n");
}
