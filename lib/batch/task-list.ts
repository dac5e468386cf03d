import { randomUUID } from "node:crypto";
import { mergeSandboxes } from "../config/sandbox.ts";
import type { Amount, BatchCommand, BatchRecord } from "../domain/batch.ts";
import { type RunRecord, withWarning } from "../domain/record.ts";
import { detailOf } from "../domain/views.ts";
import { invalid } from "../input/issues.ts";
import { describeOwner, releaseHint } from "../processes/owners.ts";
import type { History } from "../runs/history.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { StoredBatch, TaskListName } from "../store/stored-batch.ts";
import { attemptsOf } from "./best-of.ts";
import type { CheckedTask } from "./check.ts";
import {
  canResume,
  checksOf,
  fingerprints,
  isClaimOf,
  isSameTask,
  isStillValid,
  needsOtherVerify,
  spentByClaims,
  spentOn,
} from "./claim.ts";
import { currentCommit } from "./commit.ts";
import { Freshness } from "./freshness.ts";
import { Sample } from "./sample.ts";
import type { BatchResult, BatchSettings, Provenance, Task, TaskResult } from "./task.ts";
import { digest, resultOf } from "./task.ts";

const WRITES_AT_ONCE = 500;
const OLD_ANSWER = "This answer was stored before the current commit. With --fresh (fresh), its task runs again.";

/** A task whose result an earlier invocation stored. */
interface SettledTask extends Pick<CheckedTask, "key" | "from"> {
  runId: string;
  isOld: boolean;
}

interface TaskListState {
  history: History;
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
  /**
   * How many stored answers are kept although they are older than the commit, and how many run again: because they lack
   * today's verify command, or because one of the `changedFiles` has changed since they read it.
   */
  readonly answers = { old: 0, unverified: 0, stale: 0, changedFiles: new Set<string>() };
  readonly #state: TaskListState;
  readonly #sample: Sample | undefined;
  readonly #counts = { pending: 0, settled: 0 };
  readonly #taken = { pending: 0, settled: 0 };
  /** By key, for the tasks that have been taken and have no result yet. */
  readonly #provenance = new Map<Task["key"], Provenance>();

  /** Locks the batch, so that a second copy is refused while this process lives. A dry run changes nothing. */
  static async open(
    history: History,
    cwd: string,
    settings: BatchSettings,
    { isDryRun, invocation }: { isDryRun: boolean; invocation: BatchCommand | undefined },
  ): Promise<TaskList> {
    const stored = await history.openBatch(digest([cwd, settings.name ?? randomUUID()]));
    const { owner, ...before } = stored.read() ?? ({ isFinished: true } as BatchRecord);
    const cap = { maxCostUsd: settings.maxCostUsd, maxTokens: settings.maxTokens };
    const earlier = settings.fresh ? undefined : before.sandbox;
    const sandbox = (earlier || settings.sandbox) && mergeSandboxes(earlier, settings.sandbox);
    const locked = {
      owner: history.owner,
      invocation,
      cap,
      sandbox,
      isFinished: false,
      isUnnamed: settings.name === undefined,
    };
    const holder = await stored.lock({ ...before, ...locked }, isDryRun);
    if (holder) {
      const reason = `This batch is already running in ${describeOwner(holder)}. Wait for it, or stop it there.`;
      throw new SubagentError("AGENT_FAILED", reason + releaseHint(holder, stored.id));
    }
    const [commit] = await Promise.all([currentCommit(cwd), isDryRun || history.recover()]);
    const freshness = new Freshness(cwd, [invocation?.out, invocation?.csv], history);
    return new TaskList(stored, { history, settings, freshness, commit, locked, before });
  }

  private constructor(stored: StoredBatch, state: TaskListState) {
    [this.stored, this.#state] = [stored, state];
    const { sample } = state.settings;
    this.#sample = sample ? new Sample(sample, stored.id) : undefined;
  }

  /** `resumed` counts the tasks whose results come from earlier invocations. */
  get size(): { total: number; resumed: number } {
    const [{ pending, settled }, { bestOf = 1 }] = [this.#counts, this.#state.settings];
    return { total: (pending + settled) / bestOf, resumed: Math.floor(settled / bestOf) };
  }

  /** What this invocation and the earlier ones have asked for. */
  get sandbox(): BatchRecord["sandbox"] {
    return this.#state.locked.sandbox;
  }

  /** Whether this invocation is to run the task at that position. Ask only once the source has ended. */
  isChosen(position: number): boolean {
    return this.#sample?.has(position) ?? true;
  }

  async load(tasks: AsyncIterable<CheckedTask>, isDryRun: boolean): Promise<void> {
    const some: CheckedTask[] = [];
    for await (const task of tasks) if (some.push(task) === WRITES_AT_ONCE) await this.add(some.splice(0), isDryRun);
    await this.add(some, isDryRun);
    this.isLoaded = true;
  }

  /** Sorts the tasks into those that have a result already and those that need a run. */
  async add(tasks: CheckedTask[], isDryRun: boolean): Promise<void> {
    const counts = { ...this.#counts };
    const entries: Parameters<StoredBatch["putTasks"]>[0] = [];
    for (const task of tasks) {
      this.#sample?.add(task);
      const attempts = attemptsOf(task, this.#state.settings);
      // A task that one attempt has completed has not failed, so its other attempts are not retried.
      const isWon =
        attempts.length > 1 &&
        attempts.some(
          ({ identity }) => this.stored.run(this.stored.claim(identity)?.runId ?? "")?.state === "completed",
        );
      for (const attempt of attempts) {
        const [list, entry] = await this.#sort(
          attempt,
          isWon ? { ...this.#state.settings, retryFailed: false } : this.#state.settings,
        );
        entries.push([list, counts[list]++, entry]);
      }
    }
    if (!isDryRun) await this.stored.putTasks(entries);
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
    this.isResumed ||= hasClaims;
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
    ]);
  }

  *takeSettled(): Generator<TaskResult> {
    for (const { key, runId, isOld } of this.#take<SettledTask>("settled")) {
      const record = withWarning(this.stored.run(runId) as RunRecord, isOld ? OLD_ANSWER : undefined);
      yield resultOf(key, detailOf(record, this.stored.valueOf(runId) ?? null));
    }
  }

  *takePending(): Generator<Task> {
    for (const task of this.#take<CheckedTask>("pending")) {
      if (this.isChosen(task.from.position)) yield task;
      else this.#provenance.delete(task.key);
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
    return this.#state.history.amend(id as string, () => ({ cause: undefined }));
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
      commit: this.#state.commit,
      earlierCost,
      earlierTokens,
    };
    const claim = { ...(task.unfinished && before ? before : fresh), ...checksOf(task) };
    const { key = task.key, input } = this.#provenance.get(task.key) as Provenance;
    await this.stored.putClaim(task.identity, claim, { key, input });
    if (record && record.id !== claim.runId && record.state !== "completed")
      await this.#state.history.amend(record.id, () => ({ replacedBy: claim.runId }));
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
          sandbox: locked.sandbox,
          total: locked.total,
        });
    // If this fails, the batch is free all the same once its manager is disposed or dead.
    await this.stored.close(record).catch(ignore);
  }

  async #sort(
    task: CheckedTask,
    settings: BatchSettings,
  ): Promise<["settled", SettledTask] | ["pending", CheckedTask]> {
    const { freshness, commit } = this.#state;
    const claim = this.stored.claim(task.identity);
    const isClaimed = claim && !settings.fresh && isSameTask(task, claim);
    const record = isClaimed ? this.stored.run(claim.runId) : undefined;
    if (isClaimed && !record && claim.wasPruned)
      throw invalid(
        `Task ${task.key} has been run, and its result has since been pruned. Give --fresh to pay for the whole batch again, or leave that task out`,
      );
    this.isResumed ||= !!claim;
    if (!claim || !record) return ["pending", task];
    if (!isStillValid(task, claim, record, settings)) {
      if (record.state === "completed" && needsOtherVerify(task, claim, record)) this.answers.unverified++;
      const unfinished = canResume(task, claim, record) ? resultOf(task.key, detailOf(record, undefined)) : undefined;
      return ["pending", { ...task, unfinished }];
    }
    const changedFile = await freshness.changedFileOf(record);
    if (changedFile !== undefined) {
      this.answers.stale++;
      this.answers.changedFiles.add(changedFile);
      return ["pending", task];
    }
    const isOld = record.state === "completed" && !!claim.commit && !!commit && claim.commit !== commit;
    this.answers.old += Number(isOld);
    return ["settled", { key: task.key, from: task.from, runId: record.id, isOld }];
  }

  *#take<Entry extends Pick<CheckedTask, "key" | "from">>(list: TaskListName): Generator<Entry> {
    while (this.#taken[list] < this.#counts[list]) {
      const entry = this.stored.task<Entry>(list, this.#taken[list]++);
      this.#provenance.set(entry.key, entry.from);
      yield entry;
    }
  }
}
