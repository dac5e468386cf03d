// One invocation's tasks, in two lists: the pending ones, which need a run, and the settled ones, which have a result from
// an earlier invocation. The lists are kept in the store, so that memory does not grow with the batch.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { totalOf } from "../../domain/latest.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import { wasCutShort } from "../../domain/states.ts";
import { detailOf } from "../../domain/views.ts";
import { withoutGitLocations } from "../../git/command.ts";
import { ignore } from "../../shared/errors.ts";
import type { StoredBatch, TaskListName } from "../../store/stored-batch.ts";
import { type BatchResult, type CheckedTask, type Provenance, resultOf, type Task, type TaskResult } from "../task.ts";
import { needsOtherVerify } from "./claim.ts";
import { claimRun } from "./claim-run.ts";
import { Freshness } from "./freshness.ts";
import { type DueAttempt, type JudgedAttempt, type KeptAttempt, TaskJudge } from "./judge.ts";
import type { Invocation } from "./locked-batch.ts";
import { RowIndex } from "./row-index.ts";
import { Selection } from "./selection.ts";

const WRITES_AT_ONCE = 500;
const OLD_ANSWER = "This answer was stored before the current commit. With --only (only), its task runs again.";
const UNCHECKED = "The current verify command and scope have not checked this answer.";

/** A result that an earlier invocation stored. */
interface StoredResult {
  /** The run that the claim names, and the latest work that has come of it. */
  claimedId: string;
  runId: string;
  warning?: string;
}

type SettledTask = Pick<CheckedTask, "key" | "from"> & StoredResult;
/** `held` is its result if this invocation does not choose it. */
type PendingTask = CheckedTask & { held?: StoredResult };

export class TaskList {
  /** Whether the source has ended. */
  isLoaded = false;
  /** Whether a task that this invocation leaves alone has yet to finish. */
  holdsUnfinished = false;
  readonly selection: Selection;
  readonly #stored: StoredBatch;
  readonly #invocation: Invocation;
  readonly #rows: RowIndex;
  readonly #judge: TaskJudge;
  readonly #commit: string | undefined;
  readonly #taken = { pending: 0, settled: 0 };
  /** By key, for the tasks that have been taken and have no result yet. */
  readonly #provenance = new Map<Task["key"], Provenance>();
  #counts = { pending: 0, settled: 0 };
  #heldCount = 0;
  #oldAnswers = 0;

  static async open(stored: StoredBatch, invocation: Invocation): Promise<TaskList> {
    const [rows, commit] = await Promise.all([
      RowIndex.read(stored, invocation.command?.out),
      currentCommit(invocation.cwd),
    ]);
    return new TaskList(stored, invocation, rows, commit);
  }

  private constructor(stored: StoredBatch, invocation: Invocation, rows: RowIndex, commit: string | undefined) {
    const { store, cwd, settings, command } = invocation;
    this.selection = new Selection(settings, stored.id);
    this.#stored = stored;
    this.#invocation = invocation;
    this.#rows = rows;
    this.#judge = new TaskJudge(stored, rows, new Freshness(cwd, [command?.out, command?.csv], store));
    this.#commit = commit;
  }

  /** `resumed` counts the tasks whose results come from earlier invocations. */
  get size(): { total: number; resumed: number } {
    const { pending, settled } = this.#counts;
    const { bestOf = 1 } = this.#invocation.settings;
    return { total: (pending + settled) / bestOf, resumed: Math.floor(settled / bestOf) + this.#heldCount };
  }

  /** Whether an earlier invocation had claimed any of these tasks. */
  get isResumed(): boolean {
    return this.#judge.hasFoundClaim;
  }

  /** How many kept answers are older than the commit, and the changed files that make others run again. */
  get answers(): { old: number; changedFiles: Set<string> } {
    return { old: this.#oldAnswers, changedFiles: this.#judge.changedFiles };
  }

  /** Adds all of a source's tasks. */
  async load(tasks: AsyncIterable<CheckedTask>): Promise<void> {
    const unwritten: CheckedTask[] = [];
    for await (const task of tasks) {
      unwritten.push(task);
      if (unwritten.length === WRITES_AT_ONCE) await this.add(unwritten.splice(0));
    }
    await this.add(unwritten);
    this.selection.checkNames();
    this.#heldCount = this.selection.workload().held;
    this.isLoaded = true;
  }

  /** Sorts the tasks into those that have a result already and those that need a run. */
  async add(tasks: CheckedTask[]): Promise<void> {
    const { settings, isDryRun } = this.#invocation;
    const counts = { ...this.#counts };
    const entries: Parameters<StoredBatch["putTasks"]>[0] = [];
    const judged: JudgedAttempt[] = [];
    for (const given of tasks) {
      const task = { ...given, identity: this.#rows.take(given) };
      const only = this.selection.isNamed(task) ? settings.only : undefined;
      const attempts = await this.#judge.judge(task, { ...settings, only });
      const canBeHeld = this.selection.holdsResults && attempts.every(hasResult);
      const firstDue = attempts.find((attempt) => attempt.kind === "due");
      this.selection.add(task, firstDue && { reason: firstDue.reason, canBeHeld });
      for (const attempt of attempts) {
        if (attempt.kind === "due") entries.push(["pending", counts.pending++, pendingOf(attempt, canBeHeld)]);
        else entries.push(["settled", counts.settled++, this.#settledOf(attempt)]);
      }
      judged.push(...attempts);
    }
    if (!isDryRun)
      await Promise.all([this.#stored.putTasks(entries), ...judged.map((attempt) => this.#judge.updateClaim(attempt))]);
    // The counts change last, since a task can be taken only once it is stored.
    this.#counts = counts;
  }

  *takeSettled(): Generator<TaskResult> {
    for (const settled of this.#take<SettledTask>("settled")) yield this.#resultOf(settled);
  }

  /** The earlier results of the tasks that are due, but not chosen. Call it once, after `load`. */
  *heldResults(): Generator<TaskResult> {
    if (this.#heldCount === 0) return;
    for (let at = 0; at < this.#counts.pending; at++) {
      const { key, from, held } = this.#stored.task<PendingTask>("pending", at);
      if (!held || this.selection.has(from.position)) continue;
      this.holdsUnfinished ||= wasCutShort(this.#stored.run(held.runId) as RunRecord);
      yield this.#resultOf({ key, from, ...held });
    }
  }

  *takePending(): Generator<Task> {
    for (const { held, ...task } of this.#take<PendingTask>("pending")) {
      if (!this.selection.has(task.from.position)) continue;
      this.#provenance.set(task.key, task.from);
      yield task;
    }
  }

  /** Resolves to the ID of the run for a task that has been taken. */
  claim(task: Task): Promise<string> {
    const { key = task.key, input } = this.#provenance.get(task.key) as Provenance;
    return claimRun(task, { key, input }, { ...this.#invocation, stored: this.#stored, commit: this.#commit });
  }

  /** Call it once for each result. */
  withProvenance(result: TaskResult): BatchResult {
    const from = this.#provenance.get(result.key) as Provenance;
    this.#provenance.delete(result.key);
    return { ...result, ...from };
  }

  #settledOf({ task, earlier: { claim, record } }: KeptAttempt): SettledTask {
    // Edits are merged onto the new commit and tested there, so only a plain answer can be out of date.
    const mayHaveEdited = task.request.worktree || record.changes || record.hasWritten || record.wasDiscarded;
    const isAnswer = record.state === "completed" && !mayHaveEdited;
    const isFromOtherCommit = !!claim.commit && !!this.#commit && claim.commit !== this.#commit;
    const isOld = isAnswer && isFromOtherCommit;
    if (isOld) this.#oldAnswers++;
    return {
      key: task.key,
      from: task.from,
      claimedId: claim.runId,
      runId: record.id,
      warning: isOld ? OLD_ANSWER : undefined,
    };
  }

  #resultOf({ key, from, claimedId, runId, warning }: SettledTask): TaskResult {
    this.#provenance.set(key, from);
    const record = withWarning(this.#stored.run(runId) as RunRecord, warning);
    const result = resultOf(key, detailOf(record, this.#stored.valueOf(runId) ?? null));
    if (runId === claimedId) return result;
    const lineage = this.#stored.lineage(claimedId) ?? [];
    return { ...result, accounting: totalOf(lineage.filter(({ repairs }) => !repairs)) };
  }

  *#take<Entry>(list: TaskListName): Generator<Entry> {
    while (this.#taken[list] < this.#counts[list]) yield this.#stored.task<Entry>(list, this.#taken[list]++);
  }
}

function hasResult({ earlier }: JudgedAttempt): boolean {
  return earlier !== undefined && earlier.record.state !== "running";
}

function pendingOf({ task, earlier, resumes }: DueAttempt, canBeHeld: boolean): PendingTask {
  if (!earlier) return task;
  const { claim, record } = earlier;
  const pending: PendingTask = { ...task };
  if (resumes) pending.unfinished = resultOf(task.key, detailOf(record, undefined));
  if (canBeHeld) {
    const isUnchecked = record.state === "completed" && needsOtherVerify(task, claim, record);
    pending.held = { claimedId: claim.runId, runId: record.id, warning: isUnchecked ? UNCHECKED : undefined };
  }
  return pending;
}

/** One call is not worth the helper process that a worktree's git gets. */
async function currentCommit(cwd: string): Promise<string | undefined> {
  const options = { cwd, env: withoutGitLocations(process.env) };
  // It fails outside a repository, before the first commit, and without git. A batch needs none of those.
  const answer = await promisify(execFile)("git", ["rev-parse", "--verify", "HEAD"], options).catch(ignore);
  return answer?.stdout.trim();
}
