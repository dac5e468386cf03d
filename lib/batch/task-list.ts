import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { BatchRecord, Invocation } from "../domain/owner.ts";
import { type RunRecord, withWarning } from "../domain/record.ts";
import { detailOf } from "../domain/views.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import type { Database } from "../store/database.ts";
import type { Key } from "../store/lmdb.ts";
import type { RunStore } from "../store/run-store.ts";
import { type Amount, add } from "./budget/estimator.ts";
import type { CheckedTask } from "./check.ts";
import {
  type Claim,
  canGoOn,
  fingerprints,
  isClaimOf,
  isSameTask,
  needsOtherVerify,
  predates,
  spentOn,
  stands,
} from "./claim.ts";
import { type Commit, currentCommit } from "./commit.ts";
import { Freshness } from "./freshness.ts";
import { heldBy, holdBatch } from "./hold.ts";
import {
  type BatchResult,
  type BatchSettings,
  digest,
  type Provenance,
  resultOf,
  type Task,
  type TaskResult,
} from "./task.ts";

const WRITES_AT_ONCE = 500;
const OLD_ANSWER = "This answer was stored before the current commit. With --fresh (fresh), its task runs again.";

/** A task whose result an earlier sitting stored. */
interface Settled extends Pick<CheckedTask, "key" | "from"> {
  runId: string;
  isOld: boolean;
}

interface EarlierRun {
  task: CheckedTask;
  claim: Claim | undefined;
  record: RunRecord | undefined;
  /** Whether its outcome is still the task's result. */
  isStanding?: boolean;
}

interface Posted {
  name: string;
  address: string;
}

interface OpenOptions {
  isDryRun: boolean;
  invocation: Invocation | undefined;
}

interface Opened extends Pick<OpenOptions, "invocation"> {
  id: string;
  cwd: string;
  store: RunStore;
  db: Database;
  settings: BatchSettings;
  before: BatchRecord;
}

/** A batch's tasks in LMDB. */
export class TaskList {
  readonly id: string;
  isResumed = false;
  /** Whether the source has ended. */
  isLoaded = false;
  /**
   * The stored answers that stand though they are older than the commit, and those that run again: because they lack
   * today's verify command, or because one of the `changedFiles` has changed since they read it.
   */
  readonly answers = { old: 0, unverified: 0, stale: 0, changedFiles: new Set<string>() };
  readonly #store: RunStore;
  readonly #opened: Database;
  readonly #settings: BatchSettings;
  readonly #freshness: Freshness;
  readonly #invocation: Invocation | undefined;
  readonly #counts = { pending: 0, settled: 0 };
  readonly #taken = { pending: 0, settled: 0 };
  /** Of the tasks that have been taken and have no result yet, by key. */
  readonly #origins = new Map<Task["key"], Provenance>();
  #commit: Commit | undefined;
  #isClosed = false;
  /** What to put back if this sitting never begins. */
  #before: BatchRecord | undefined;

  /** A dry run only looks. */
  static async open(store: RunStore, cwd: string, settings: BatchSettings, options: OpenOptions): Promise<TaskList> {
    const { isDryRun, invocation } = options;
    const db = await store.open();
    const id = digest([cwd, settings.name ?? randomUUID()]);
    const before = await holdBatch(db, id, heldBy(store.owner, settings, invocation), settings, isDryRun);
    const queue = new TaskList({ id, cwd, store, db, settings, before, invocation });
    [queue.#commit] = await Promise.all([currentCommit(cwd), isDryRun || store.reconcileAll()]);
    return queue;
  }

  private constructor({ id, cwd, store, db, settings, before, invocation }: Opened) {
    this.#freshness = new Freshness(cwd, [invocation?.out, invocation?.csv]);
    this.#invocation = invocation;
    this.#before = before;
    this.id = id;
    this.#store = store;
    this.#opened = db;
    this.#settings = settings;
  }

  get total(): number {
    return this.#counts.pending + this.#counts.settled;
  }

  get pending(): number {
    return this.#counts.pending;
  }

  /** The queue cannot be rebuilt from the folders, and to read a file that was cut short would crash the process. */
  #intactDb(): Database {
    if (this.#isClosed) throw hasShutDown();
    if (this.#opened.isIntact) return this.#opened;
    const remedy = 'The results so far are in its output, and in "subagents list".';
    throw new SubagentError("INTERNAL_ERROR", `The store was removed or damaged while the batch ran. ${remedy}`);
  }

  /** Sorts the tasks into those that have a result already and those that need a run. */
  async load(tasks: AsyncIterable<CheckedTask>, isDryRun: boolean): Promise<void> {
    const some: CheckedTask[] = [];
    for await (const task of tasks) if (some.push(task) === WRITES_AT_ONCE) await this.#sort(some.splice(0), isDryRun);
    await this.#sort(some, isDryRun);
    this.isLoaded = true;
  }

  /** The same, a task at each step. It yields the task's result if it has one. */
  async *follow(tasks: AsyncIterable<CheckedTask>): AsyncGenerator<TaskResult | undefined> {
    for await (const task of tasks) {
      await this.#sort([task], false);
      yield [...this.settled()][0];
    }
    this.isLoaded = true;
  }

  async #sort(tasks: CheckedTask[], isDryRun: boolean): Promise<void> {
    const earlier: EarlierRun[] = [];
    for (const task of tasks) earlier.push(await this.#earlierRunOf(task));
    const counts = { ...this.#counts };
    const writes = earlier.map(({ task, claim, record, isStanding }): [Key, unknown] => {
      const { key, from } = task;
      if (claim && record && isStanding) {
        const isOld = predates(claim, record, this.#commit);
        this.answers.old += Number(isOld);
        return [
          ["task", this.id, "settled", counts.settled++],
          { key, from, runId: record.id, isOld } satisfies Settled,
        ];
      }
      if (claim && record?.state === "completed" && needsOtherVerify(task, claim, record)) this.answers.unverified++;
      const unfinished =
        claim && record && canGoOn(task, claim, record) ? resultOf(key, detailOf(record, undefined)) : undefined;
      return [["task", this.id, "pending", counts.pending++], { ...task, unfinished }];
    });
    if (!isDryRun) await this.#intactDb().putAll(writes);
    // Only now can they be taken.
    Object.assign(this.#counts, counts);
  }

  async #earlierRunOf(task: CheckedTask): Promise<EarlierRun> {
    const db = this.#intactDb();
    const claim = db.get<Claim>(this.#claimKey(task));
    const record = claim && !this.#settings.fresh && isSameTask(task, claim) ? db.record(claim.runId) : undefined;
    this.isResumed ||= !!claim;
    if (!claim || !record || !stands(task, claim, record, this.#settings)) return { task, claim, record };
    const changed = await this.#freshness.changedFileOf(record);
    if (changed !== undefined) {
      this.answers.stale++;
      this.answers.changedFiles.add(changed);
    }
    return { task, claim, record, isStanding: changed === undefined };
  }

  /** What earlier sittings spent, also on tasks that have since been edited or removed. */
  async spentBefore(): Promise<{ recorded: Amount; unrecorded: Amount }> {
    const nothing = { cost: 0, tokens: 0 };
    if (this.#settings.fresh) return { recorded: nothing, unrecorded: nothing };
    const recorded = await this.recorded();
    return { recorded, unrecorded: this.#intactDb().get<Amount>(["unrecorded", this.id]) ?? nothing };
  }

  /** What its runs' records say that they spent. */
  async recorded(): Promise<Amount> {
    const db = this.#intactDb();
    const recorded = { cost: 0, tokens: 0 };
    let claims = 0;
    for (const claim of db.valuesUnder<Claim>(["claim", this.id])) {
      add(recorded, spentOn(claim, db));
      if (++claims % WRITES_AT_ONCE === 0) await nextTurn();
    }
    // Edited prompts have new claims, and the output is still this batch's.
    this.isResumed ||= claims > 0;
    return recorded;
  }

  /** Where a sitting that was killed has left the batch to other machines. */
  get posting(): Posted | undefined {
    return this.#intactDb().get(["posting", this.id]);
  }

  notePosting(posted: Posted | undefined): Promise<void> {
    return this.#intactDb().putAll([[["posting", this.id], posted]]);
  }

  /** So that the requests which a kill cuts off still count towards the cap. */
  noteUnrecorded(amount: Amount): void {
    if (this.#settings.name === undefined || this.#isClosed || !this.#opened.isIntact) return;
    this.#opened.putAll([[["unrecorded", this.id], amount]]).catch(ignore);
  }

  /** Call it once nothing can refuse the batch any more, since a fresh start forgets the earlier sittings here. */
  async begin(): Promise<void> {
    this.#before = undefined;
    if (!this.#settings.fresh) return;
    const db = this.#intactDb();
    await db.removeAll(["claim", this.id]);
    await db.putAll([
      [["batch", this.id], heldBy(this.#store.owner, this.#settings, this.#invocation)],
      [["unrecorded", this.id], undefined],
    ]);
  }

  /** The results of earlier sittings. */
  *settled(): Generator<TaskResult> {
    while (this.#taken.settled < this.#counts.settled) {
      const db = this.#intactDb();
      const { key, from, runId, isOld } = db.get(["task", this.id, "settled", this.#taken.settled++]) as Settled;
      const record = withWarning(db.record(runId) as RunRecord, isOld ? OLD_ANSWER : undefined);
      this.#origins.set(key, from);
      yield resultOf(key, detailOf(record, db.value(runId) ?? null));
    }
  }

  take(): Task | undefined {
    if (this.#taken.pending === this.#counts.pending) return undefined;
    const { from, ...task } = this.#intactDb().get(["task", this.id, "pending", this.#taken.pending++]) as CheckedTask;
    this.#origins.set(task.key, from);
    return task;
  }

  /** Whether the task's only fault is to fail the verify command just as an untouched worktree does. */
  failedLikeBaseline({ id, error }: TaskResult): boolean {
    return error?.code === "VERIFY_FAILED" && !!id && this.#intactDb().record(id)?.cause === "baseline";
  }

  /** Makes such a failure the task's result, so that resuming the batch does not verify it again. */
  async confirmFailure({ id }: TaskResult): Promise<void> {
    const record = this.#intactDb().record(id as string) as RunRecord;
    await this.#store.saveEverywhere({ record: { ...record, cause: undefined } });
  }

  /** Call it once for each result, wherever its task was performed. */
  withProvenance(result: TaskResult): BatchResult {
    const from = this.#origins.get(result.key) as Provenance;
    this.#origins.delete(result.key);
    return { ...result, ...from };
  }

  /** Durably ties the task to a run's ID, before that run exists or goes on. */
  async claim(task: Task): Promise<string> {
    const db = this.#intactDb();
    const before = db.get<Claim>(this.#claimKey(task));
    // Its run may be under way on another machine.
    if (before && !db.has(before.runId) && isClaimOf(task, before)) return before.runId;
    const earlier = spentOn(before, db);
    const claim: Claim =
      task.unfinished && before
        ? { ...before, verify: task.verify }
        : {
            runId: randomUUID(),
            ...fingerprints(task),
            verify: task.verify,
            commit: this.#commit?.id,
            earlierCost: earlier.cost,
            earlierTokens: earlier.tokens,
          };
    await db.putAll([[this.#claimKey(task), claim]]);
    return claim.runId;
  }

  /** The lists go, since the next sitting reads its source again. The claims stay if the batch can be resumed. */
  async close(isFinished: boolean): Promise<void> {
    const isNamed = this.#settings.name !== undefined;
    const release = async (): Promise<void> => {
      const db = this.#intactDb();
      this.#isClosed = true;
      await db.removeAll(["task", this.id]);
      if (!isNamed) await db.removeAll(["claim", this.id]);
      await db.putAll([
        [
          ["batch", this.id],
          isNamed ? (this.#before ?? ({ isFinished, invocation: this.#invocation } satisfies BatchRecord)) : undefined,
        ],
      ]);
    };
    // If this fails, the batch is free all the same once its manager is disposed or dead.
    await release().catch(ignore);
  }

  #claimKey({ identity }: Task): Key {
    return ["claim", this.id, identity];
  }
}
