import { rm } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Amount, BatchRecord, Claim, QueueLocation, TaskRow } from "../domain/batch.ts";
import { type Lineage, latestOf, lineageOf } from "../domain/latest.ts";
import type { Owner } from "../domain/owner.ts";
import type { RunRecord } from "../domain/record.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import { isDead } from "../system/processes/owners.ts";
import type { ClaimFile } from "./claim-file.ts";
import type { Database, Put } from "./database/database.ts";
import { migrateClaim } from "./database/migrate.ts";
import type { RunFolders } from "./folders.ts";

const READS_BETWEEN_YIELDS = 500;
const CLAIMS_TRIED = 500;

/** An invocation keeps its tasks in two lists: those that need a run, and those that have a result already. */
export type TaskListName = "pending" | "settled";

/** One batch's entries in the store, and the records of its runs. docs/architecture.md lists the keys. */
export class StoredBatch {
  readonly id: string;
  readonly #opened: Database;
  readonly #folders: RunFolders;
  #aliases: string[] = [];
  #isClosed = false;

  /** Finds an unfinished batch that has one of these runs or, if no runs are given, that writes this output file. */
  static async findUnfinished(
    db: Database,
    runIds: string[],
    out: string | undefined,
  ): Promise<(BatchRecord & { id: string }) | undefined> {
    db.refresh();
    const ids = new Set<string | undefined>();
    for (const [at, id] of runIds.entries()) {
      ids.add(db.record(id)?.batch);
      if (at % READS_BETWEEN_YIELDS === 0) await nextTurn();
    }
    const batchOf = (id: string): BatchRecord & { id: string } => ({ id, ...(db.get(["batch", id]) as BatchRecord) });
    const isUnfinished = ({ isFinished }: BatchRecord): boolean => isFinished === false;
    if (runIds.length > 0)
      return db
        .batchIds()
        .filter((id) => ids.has(id))
        .map(batchOf)
        .find(isUnfinished);
    if (!out) return undefined;
    return db
      .batchIds()
      .map(batchOf)
      .find((batch) => isUnfinished(batch) && batch.invocation?.out === out);
  }

  constructor(db: Database, folders: RunFolders, id: string) {
    this.#opened = db;
    this.#folders = folders;
    this.id = id;
  }

  /** The batch's record as other processes have last committed it. */
  read(): BatchRecord | undefined {
    this.#db.refresh();
    return this.#db.get(["batch", this.id]);
  }

  write(record: BatchRecord | undefined): Promise<void> {
    return this.#db.putAll([[["batch", this.id], record]]);
  }

  /** Stores this record unless a live process owns the batch, and resolves to that owner if one does. */
  async lock(record: BatchRecord, isDryRun: boolean): Promise<Owner | undefined> {
    const seen = this.read()?.owner;
    const deadToken = seen && (await isDead(seen)) ? seen.token : undefined;
    const take = (put: Put): Owner | undefined => {
      const owner = this.#db.get<BatchRecord>(["batch", this.id])?.owner;
      if (owner && owner.token !== deadToken) return owner;
      put(["batch", this.id], record);
      return undefined;
    };
    return isDryRun ? take(ignore) : this.#db.transact(take);
  }

  run(id: string): RunRecord | undefined {
    return this.#db.record(id);
  }

  /** The run that a claim names, and those that have since continued, retried or repaired it. */
  lineage(id: string): Lineage | undefined {
    const first = this.run(id);
    return first && lineageOf(first, (other) => this.run(other));
  }

  /** The result of the task whose claim names this run. */
  latest(id: string): RunRecord | undefined {
    const lineage = this.lineage(id);
    return lineage && latestOf(lineage).result;
  }

  valueOf(id: string): unknown {
    return this.#db.value(id);
  }

  claim(identity: string): Claim | undefined {
    const claim = this.#db.get<Claim>(["claim", this.id, identity]);
    return claim && this.#migrate(claim);
  }

  async *claims(): AsyncGenerator<Claim> {
    let count = 0;
    for (const claim of this.#db.valuesUnder<Claim>(["claim", this.id])) {
      yield this.#migrate(claim);
      if (++count % READS_BETWEEN_YIELDS === 0) await nextTurn();
    }
  }

  async *claimsByIdentity(): AsyncGenerator<[identity: string, claim: Claim]> {
    for (const [at, key] of this.#db.keysUnder(["claim", this.id]).entries()) {
      const identity = key[2] as string;
      yield [identity, this.claim(identity) as Claim];
      if (at % READS_BETWEEN_YIELDS === 0) await nextTurn();
    }
  }

  async putClaim(identity: string, claim: Claim, row?: TaskRow): Promise<void> {
    const db = this.#db;
    const replaced = this.claim(identity)?.runId;
    await Promise.all([
      this.#copyToFolder(db, identity, claim, row),
      db.putAll([
        [["claim", this.id, identity], claim],
        [["row", claim.runId], row],
      ]),
    ]);
    if (replaced && replaced !== claim.runId) await this.#folders.removeClaim(replaced);
  }

  /** Marks the claims of these runs, which are about to be pruned. A run that was since retried has no claim. */
  async markPruned(runIds: Set<string>): Promise<void> {
    const db = this.#db;
    const marked: Parameters<Database["putAll"]>[0] = [];
    for (const [at, key] of db.keysUnder(["claim", this.id]).entries()) {
      const claim = db.get<Claim>(key);
      if (claim && runIds.has(claim.runId)) marked.push([key, { ...claim, wasPruned: true }]);
      if (at % READS_BETWEEN_YIELDS === 0) await nextTurn();
    }
    await db.putAll(marked);
    const inputCopy = this.read()?.invocation?.inputCopy;
    if (inputCopy) await rm(inputCopy, { force: true });
  }

  task<T>(list: TaskListName, index: number): T {
    return this.#db.get(["task", this.id, list, index]) as T;
  }

  putTasks(tasks: [list: TaskListName, index: number, task: unknown][]): Promise<void> {
    return this.#db.putAll(tasks.map(([list, index, task]) => [["task", this.id, list, index], task]));
  }

  /** The batch that this ID leads to, if it is an alias. */
  get aliasOf(): string | undefined {
    return this.#db.get(["alias", this.id]);
  }

  addAliases(ids: string[]): Promise<void> {
    this.#aliases = ids;
    return this.#db.putAll(ids.map((id) => [["alias", id], this.id]));
  }

  /** Present if an invocation that was killed has left the batch on a queue. */
  get queueLocation(): QueueLocation | undefined {
    return this.#db.get(["posting", this.id]);
  }

  setQueueLocation(location: QueueLocation | undefined): Promise<void> {
    return this.#db.putAll([[["posting", this.id], location]]);
  }

  /** The likely cost of requests that were cut off, which no run's record holds. */
  get unrecorded(): Amount | undefined {
    return this.#db.get(["unrecorded", this.id]);
  }

  async setUnrecorded(amount: Amount | undefined): Promise<void> {
    await this.#db.putAll([[["unrecorded", this.id], amount]]);
  }

  async removeClaims(): Promise<void> {
    for await (const { runId } of this.claims()) await this.#folders.removeClaim(runId);
    await this.#db.removeAll(["claim", this.id]);
  }

  /** Removes the task lists and stores the batch's last record. Without a record, the claims are removed too. */
  async close(record: BatchRecord | undefined): Promise<void> {
    const db = this.#db;
    this.#isClosed = true;
    for (const table of record ? ["task"] : ["task", "claim"]) await db.removeAll([table, this.id]);
    await db.putAll([[["batch", this.id], record]]);
    // One folder is enough to keep the batch's entries as they ended, since the latest copy counts.
    for (const key of db.keysUnder(["claim", this.id], CLAIMS_TRIED)) {
      const claim = db.get<Claim>(key) as Claim;
      if (db.has(claim.runId)) return this.#copyToFolder(db, key[2] as string, claim, db.get(["row", claim.runId]));
    }
  }

  async #copyToFolder(db: Database, identity: string, claim: Claim, row: TaskRow | undefined): Promise<void> {
    const stored = db.get<BatchRecord>(["batch", this.id]);
    // A batch with no name cannot be resumed.
    if (!stored || stored.isUnnamed) return;
    const { owner, ...record } = stored;
    const file: ClaimFile = {
      savedAt: Date.now(),
      batch: this.id,
      identity,
      claim,
      row,
      record,
      aliases: this.#aliases,
      unrecorded: db.get(["unrecorded", this.id]),
      queueLocation: db.get(["posting", this.id]),
    };
    await this.#folders.writeClaim(claim.runId, file);
  }

  #migrate(claim: Claim): Claim {
    const wasMarked = (): boolean => !!this.#db.get<{ wasPruned?: boolean }>(["batch", this.id])?.wasPruned;
    return migrateClaim(claim, () => !this.#db.has(claim.runId) && wasMarked());
  }

  /** Throws if the database is damaged: reading it would crash. The next invocation restores the batch. */
  get #db(): Database {
    if (this.#isClosed) throw hasShutDown();
    if (this.#opened.isIntact) return this.#opened;
    const remedy = 'The results so far are in its output, and in "subagents list". The same command goes on.';
    throw new SubagentError("INTERNAL_ERROR", `The store was removed or damaged while the batch ran. ${remedy}`);
  }
}
