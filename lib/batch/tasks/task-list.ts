import { randomUUID } from "node:crypto";
import { mergeSandboxes } from "../../config/sandbox.ts";
import type { Amount, BatchCommand, BatchRecord } from "../../domain/batch.ts";
import { latestOf, totalOf } from "../../domain/latest.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import { wasCutShort } from "../../domain/states.ts";
import { detailOf } from "../../domain/views.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { settleAbandoned } from "../../store/applies/settle-apply.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { StoredBatch, TaskListName } from "../../store/stored-batch.ts";
import { describeOwner, releaseHint } from "../../system/processes/owners.ts";
import type { BatchResult, BatchSettings, Provenance, Task, TaskResult } from "../task.ts";
import { resultOf } from "../task.ts";
import { attemptsOf } from "./best-of.ts";
import type { CheckedTask } from "./check.ts";
import {
  checksOf,
  fingerprints,
  isClaimOf,
  isSameTask,
  needsOtherVerify,
  requestDigest,
  spentByClaims,
  spentOn,
} from "./claim.ts";
import { currentCommit } from "./commit.ts";
import { type FoundBatch, findBatch } from "./find-batch.ts";
import { Freshness } from "./freshness.ts";
import { RowIndex } from "./row-index.ts";
import { Selection } from "./selection.ts";
import {
  answersRequest,
  type DueReason,
  type Earlier,
  isSameWork,
  type Standing,
  standingOf,
  startsAgain,
} from "./standing.ts";

const WRITES_AT_ONCE = 500;
const OLD_ANSWER = "This answer was stored before the current commit. With --only (only), its task runs again.";
const LOST: DueReason[] = ["failed", "discarded"];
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

/** One attempt at a task, which without `bestOf` is the task itself. */
interface JudgedTask {
  task: CheckedTask;
  earlier: Earlier | undefined;
  standing: Standing;
}

interface TaskListState extends FoundBatch {
  rows: RowIndex;
  store: RunStore;
  settings: BatchSettings;
  freshness: Freshness;
  commit: string | undefined;
  /** The batch's record while this invocation has it. */
  locked: BatchRecord;
  /** The record to put back if this invocation never begins. */
  before: BatchRecord | undefined;
}

/** One invocation's tasks. They are kept in the store, so that memory does not grow with the batch. */
export class TaskList {
  readonly stored: StoredBatch;
  isResumed = false;
  /** Whether the source has ended. */
  isLoaded = false;
  /** How many kept answers are older than the commit, and the changed files that make others run again. */
  readonly answers = { old: 0, changedFiles: new Set<string>() };
  /** Whether a task that this invocation leaves alone has yet to finish. */
  holdsUnfinished = false;
  readonly selection: Selection;
  readonly #state: TaskListState;
  readonly #counts = { pending: 0, settled: 0 };
  readonly #taken = { pending: 0, settled: 0 };
  #heldCount = 0;
  /** By key, for the tasks that have been taken and have no result yet. */
  readonly #provenance = new Map<Task["key"], Provenance>();

  /** Locks the batch, so that a second copy is refused while this process lives. A dry run changes nothing. */
  static async open(
    store: RunStore,
    cwd: string,
    settings: BatchSettings,
    { isDryRun, invocation }: { isDryRun: boolean; invocation: BatchCommand | undefined },
  ): Promise<TaskList> {
    const found = await findBatch(store, cwd, settings, invocation);
    const { stored } = found;
    const { owner, ...before } = stored.read() ?? ({ isFinished: true } as BatchRecord);
    const cap = { maxCostUsd: settings.maxCostUsd, maxTokens: settings.maxTokens };
    const earlier = settings.fresh ? undefined : before.sandbox;
    const sandbox = (earlier || settings.sandbox) && mergeSandboxes(earlier, settings.sandbox);
    const locked = {
      owner: store.owner,
      invocation,
      cap,
      concurrency: settings.concurrency,
      sandbox,
      isFinished: false,
      isUnnamed: settings.name === undefined,
    };
    const holder = await stored.lock({ ...before, ...locked }, isDryRun);
    if (holder) {
      const reason = `This batch is already running in ${describeOwner(holder)}. Wait for it, or stop it there.`;
      throw new SubagentError("AGENT_FAILED", reason + releaseHint(holder, stored.id));
    }
    const [commit, rows] = await Promise.all([
      currentCommit(cwd),
      RowIndex.read(stored, invocation?.out),
      isDryRun || recover(store),
    ]);
    const freshness = new Freshness(cwd, [invocation?.out, invocation?.csv], store);
    return new TaskList({ ...found, rows, store, settings, freshness, commit, locked, before });
  }

  private constructor(state: TaskListState) {
    this.stored = state.stored;
    this.#state = state;
    this.selection = new Selection(state.settings, state.stored.id);
  }

  /** `resumed` counts the tasks whose results come from earlier invocations. */
  get size(): { total: number; resumed: number } {
    const { pending, settled } = this.#counts;
    const { bestOf = 1 } = this.#state.settings;
    return { total: (pending + settled) / bestOf, resumed: Math.floor(settled / bestOf) + this.#heldCount };
  }

  /** What this invocation and the earlier ones have asked for. */
  get sandbox(): BatchRecord["sandbox"] {
    return this.#state.locked.sandbox;
  }

  async load(tasks: AsyncIterable<CheckedTask>, isDryRun: boolean): Promise<void> {
    const some: CheckedTask[] = [];
    for await (const task of tasks) if (some.push(task) === WRITES_AT_ONCE) await this.add(some.splice(0), isDryRun);
    await this.add(some, isDryRun);
    this.selection.checkNames();
    this.#heldCount = this.selection.workload().held;
    this.isLoaded = true;
  }

  /** Sorts the tasks into those that have a result already and those that need a run. */
  async add(tasks: CheckedTask[], isDryRun: boolean): Promise<void> {
    const counts = { ...this.#counts };
    const entries: Parameters<StoredBatch["putTasks"]>[0] = [];
    const claimed: JudgedTask[] = [];
    for (const given of tasks) {
      const task = { ...given, identity: this.#state.rows.take(given) };
      const attempts = await this.#judge(task);
      const canBeHeld = this.selection.holdsResults && attempts.every(hasResult);
      const [reason] = attempts.flatMap(({ standing }) => (standing.kind === "due" ? [standing.reason] : []));
      this.selection.add(task, reason && { reason, canBeHeld });
      for (const attempt of attempts) {
        if (attempt.standing.kind === "due") entries.push(["pending", counts.pending++, pendingOf(attempt, canBeHeld)]);
        else entries.push(["settled", counts.settled++, this.#settledOf(attempt)]);
      }
      claimed.push(...attempts.filter(({ earlier }) => earlier));
    }
    if (!isDryRun) await Promise.all([this.stored.putTasks(entries), ...claimed.map((one) => this.#updateClaim(one))]);
    // The counts change last, since a task can be taken only once it is stored.
    Object.assign(this.#counts, counts);
  }

  /** What earlier invocations spent, also on tasks that have since been edited or removed. */
  async spentBefore(): Promise<{ recorded: Amount; unrecorded: Amount }> {
    const nothing = { cost: 0, tokens: 0 };
    if (this.#state.settings.fresh) return { recorded: nothing, unrecorded: nothing };
    return { recorded: await this.recorded(), unrecorded: this.stored.unrecorded ?? nothing };
  }

  /** What the records of the batch's runs say that they spent. */
  async recorded(): Promise<Amount> {
    const { spent, hasClaims } = await spentByClaims(this.stored);
    // Even if every prompt has been edited, the output file is still this batch's.
    this.isResumed ||= hasClaims && !this.#state.isGuess;
    return spent;
  }

  /** Stores the cost of requests that no record holds, so that it counts towards the cap even after a kill. */
  noteUnrecorded(amount: Amount): void {
    if (!this.#state.locked.isUnnamed) this.stored.setUnrecorded(amount).catch(ignore);
  }

  /** Call it once nothing can refuse the batch any more, since `fresh` forgets the earlier invocations here. */
  async begin(): Promise<void> {
    this.#state.before = undefined;
    const { settings, locked } = this.#state;
    locked.total = this.isLoaded ? this.size.total : undefined;
    if (settings.fresh) await this.stored.removeClaims();
    await Promise.all([
      this.stored.write({ ...(!settings.fresh && this.stored.read()), ...locked }),
      settings.fresh && this.stored.setUnrecorded(undefined),
      this.stored.addAliases(this.#state.aliases),
    ]);
  }

  *takeSettled(): Generator<TaskResult> {
    for (const settled of this.#take<SettledTask>("settled")) yield this.#resultOf(settled);
  }

  /** The earlier results of the tasks that are due, but not chosen. Call it once, after `load`. */
  *heldResults(): Generator<TaskResult> {
    if (this.#heldCount === 0) return;
    for (let at = 0; at < this.#counts.pending; at++) {
      const { key, from, held } = this.stored.task<PendingTask>("pending", at);
      if (!held || this.selection.has(from.position)) continue;
      this.holdsUnfinished ||= wasCutShort(this.stored.run(held.runId) as RunRecord);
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

  /** Whether the task failed only its verify command, and in the same way as an untouched worktree does. */
  failedLikeBaseline({ id, error }: TaskResult): boolean {
    return error?.code === "VERIFY_FAILED" && !!id && this.stored.run(id)?.cause === "baseline";
  }

  /** Whether the task failed through trouble with the machine, so that the next invocation goes on with it. */
  wasMachineFailure({ id, state }: TaskResult): boolean {
    return state === "failed" && !!id && this.stored.run(id)?.cause === "machine";
  }

  /** Makes such a failure the task's result, so that resuming the batch does not verify it again. */
  confirmFailure({ id }: TaskResult): Promise<void> {
    return this.#state.store.amend(id as string, () => ({ cause: undefined }));
  }

  /** Call it once for each result. */
  withProvenance(result: TaskResult): BatchResult {
    const from = this.#provenance.get(result.key) as Provenance;
    this.#provenance.delete(result.key);
    return { ...result, ...from };
  }

  /** Durably ties the task to a run's ID, before that run is created or resumed. */
  async claim(task: Task): Promise<string> {
    const before = this.stored.claim(task.identity);
    const record = before && this.stored.run(before.runId);
    // A run that the store does not have may be executing on a queue's node.
    if (before && !record && isClaimOf(task, before)) return before.runId;
    const { cost: earlierCost, tokens: earlierTokens } = spentOn(before, this.stored);
    const fresh = {
      runId: randomUUID(),
      ...fingerprints(task),
      row: task.row,
      commit: this.#state.commit,
      earlierCost,
      earlierTokens,
    };
    const claim = { ...(task.unfinished && before ? before : fresh), ...checksOf(task) };
    const { key = task.key, input } = this.#provenance.get(task.key) as Provenance;
    await this.stored.putClaim(task.identity, claim, { key, input });
    if (record && record.id !== claim.runId) {
      // The user has asked for another run in place of a named or discarded one, even though it completed.
      const isReplaced = ({ state, wasDiscarded }: RunRecord): boolean =>
        state !== "completed" || !!wasDiscarded || !!this.#state.settings.only;
      const lineage = this.stored.lineage(record.id) ?? [record];
      const replaced = lineage.filter((run) => !run.repairs && isReplaced(run));
      // If the earlier result was a good one, this run is another answer beside it, and not its successor.
      const last = isReplaced(latestOf(lineage).result) ? lineage.slice(-1) : [];
      await this.#state.store.amendAll([
        ...replaced.map(({ id }) => ({ id, change: () => ({ replacedBy: claim.runId }) })),
        ...last.map(({ id }) => ({ id, change: () => ({ successor: claim.runId }) })),
      ]);
    }
    return claim.runId;
  }

  /** Unlocks the batch. Its claims stay only if it has a name, by which it can be resumed. */
  async close(isFinished: boolean): Promise<void> {
    const { before, locked } = this.#state;
    const record = locked.isUnnamed
      ? undefined
      : (before ?? {
          isFinished,
          invocation: locked.invocation,
          cap: locked.cap,
          concurrency: locked.concurrency,
          sandbox: locked.sandbox,
          total: locked.total,
        });
    // If this fails, the batch is free all the same once its manager is disposed or dead.
    await this.stored.close(record).catch(ignore);
  }

  async #judge(task: CheckedTask): Promise<JudgedTask[]> {
    const { freshness } = this.#state;
    const given = this.#state.settings;
    const settings = this.selection.isNamed(task) ? given : { ...given, only: undefined };
    const attempts = attemptsOf(task, settings).map((attempt): JudgedTask => {
      const earlier = this.#earlierOf(attempt, settings);
      return { task: attempt, earlier, standing: standingOf(attempt, earlier, settings) };
    });
    // A task that one attempt has completed has not failed, so its other attempts are not retried.
    const isWon = attempts.some(
      ({ earlier, standing }) =>
        standing.kind === "kept" && earlier?.record.state === "completed" && !earlier.record.wasDiscarded,
    );
    for (const attempt of attempts) {
      const { earlier, standing } = attempt;
      if (standing.kind === "due") {
        if (isWon && LOST.includes(standing.reason)) attempt.standing = { kind: "kept" };
        continue;
      }
      const changedFile = earlier && (await freshness.changedFileOf(earlier.record));
      if (changedFile === undefined) continue;
      this.answers.changedFiles.add(changedFile);
      attempt.standing = startsAgain("stale");
    }
    return attempts;
  }

  /** Throws if the task would be paid for again only because its result has been pruned. */
  #earlierOf(task: CheckedTask, { fresh, only, retryFailed }: BatchSettings): Earlier | undefined {
    const stored = this.stored.claim(task.identity);
    if (!stored) return undefined;
    this.isResumed = true;
    const claim = { ...stored, row: this.#state.rows.rowOf(stored) };
    const record = this.stored.latest(claim.runId);
    if (record) return { claim, record };
    const wouldBeKept =
      isSameTask(task, claim) || answersRequest(task, claim) || (retryFailed && isSameWork(task, claim));
    if (claim.wasPruned && wouldBeKept && !fresh && !only)
      throw invalid(
        `Task ${task.key} has been run, and its result has since been pruned. Give --fresh to pay for the whole batch again, or leave that task out`,
      );
    return undefined;
  }

  /** Records the task's row, and the request for which its run is kept, where the claim lacks them. */
  async #updateClaim({ task, earlier, standing }: JudgedTask): Promise<void> {
    const { claim, record } = earlier as Earlier;
    if (!isSameWork(task, claim) && !answersRequest(task, claim)) return;
    const isNewlyKept = standing.kind === "kept" && record.state !== "running" && !answersRequest(task, claim);
    if (!isNewlyKept && this.stored.claim(task.identity)?.row === task.row) return;
    const keptFor = isNewlyKept ? [...(claim.keptFor ?? []), requestDigest(task)] : claim.keptFor;
    const { key = task.key, input } = task.from;
    await this.stored.putClaim(task.identity, { ...claim, row: task.row, keptFor }, { key, input });
  }

  #settledOf({ task, earlier }: JudgedTask): SettledTask {
    const { claim, record } = earlier as Earlier;
    const { commit } = this.#state;
    // Edits are merged onto the new commit and tested there, so only a plain answer can be out of date.
    const isAnswer = record.state === "completed" && !task.request.worktree && !record.changes && !record.hasWritten;
    const isOld = isAnswer && !record.wasDiscarded && !!claim.commit && !!commit && claim.commit !== commit;
    this.answers.old += Number(isOld);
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
    const record = withWarning(this.stored.run(runId) as RunRecord, warning);
    const result = resultOf(key, detailOf(record, this.stored.valueOf(runId) ?? null));
    if (runId === claimedId) return result;
    return { ...result, accounting: totalOf((this.stored.lineage(claimedId) ?? []).filter(({ repairs }) => !repairs)) };
  }

  *#take<Entry>(list: TaskListName): Generator<Entry> {
    while (this.#taken[list] < this.#counts[list]) yield this.stored.task<Entry>(list, this.#taken[list]++);
  }
}

function hasResult({ earlier }: JudgedTask): boolean {
  return earlier !== undefined && earlier.record.state !== "running";
}

function pendingOf({ task, earlier, standing }: JudgedTask, canBeHeld: boolean): PendingTask {
  if (!earlier) return task;
  const { claim, record } = earlier;
  const resumes = standing.kind === "due" && standing.resumes;
  const isUnchecked = record.state === "completed" && needsOtherVerify(task, claim, record);
  return {
    ...task,
    ...(resumes && { unfinished: resultOf(task.key, detailOf(record, undefined)) }),
    ...(canBeHeld && {
      held: { claimedId: claim.runId, runId: record.id, warning: isUnchecked ? UNCHECKED : undefined },
    }),
  };
}

/** Settles the runs and the applies of managers that have died. */
async function recover(store: RunStore): Promise<void> {
  await store.reconcileAll();
  await settleAbandoned(store);
}
