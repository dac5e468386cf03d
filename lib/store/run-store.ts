import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import * as v from "valibot";
import type { TaskRow } from "../domain/batch.ts";
import type { Worktree } from "../domain/changes/worktree.ts";
import { type Lineage, lineageOf, stillGoing } from "../domain/latest.ts";
import type { Owner } from "../domain/owner.ts";
import { RunId, type RunRecord, type RunSummary } from "../domain/record.ts";
import type { RunFilter } from "../domain/views.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import { clip } from "../shared/text/wording.ts";
import { newOwner, releaseOwner } from "../system/processes/owners.ts";
import { removeAbandonedSlots } from "../worktrees/abandoned.ts";
import { type Amendment, Database } from "./database/database.ts";
import { storeError } from "./database/errors.ts";
import type { StoredRun } from "./database/format.ts";
import { linkStoredRuns } from "./database/successors.ts";
import { KeyValueTable } from "./database/table.ts";
import { RunFolders } from "./folders.ts";
import { idStartingWith, listRuns } from "./listing.ts";
import { hasImportedFolders, importFolder, importFolders } from "./recovery/import-folders.ts";
import { Reconciler } from "./recovery/reconcile.ts";
import { StoredBatch } from "./stored-batch.ts";

const POLL_MS = 100;
const COPIES_AT_ONCE = 64;
const ID_PREFIX = /^[\da-f-]{1,35}$/;

/**
 * Stores every run twice: in the database, which decides races between processes, and in its folder, from which the
 * database can be rebuilt. Reading a run imports it if it has only a folder, and settles it if its owner has died.
 */
export class RunStore {
  readonly owner: Owner;
  readonly folders: RunFolders;
  /** The socket of each detached manager, by a digest of its directory and environment. */
  readonly detachedManagers = new KeyValueTable<string>(() => this.open(), "detached");
  /** The snapshots that queue nodes have checked out here, by ID. */
  readonly snapshotCheckouts = new KeyValueTable<{ id: string; owner: Owner; checkout: Worktree }>(
    () => this.open(),
    "workplace",
  );
  #opening: Promise<Database> | undefined;
  #recovery: Promise<void> | undefined;
  readonly #reconciler: Reconciler;
  /** Outcomes that could not be saved. They can be inspected for as long as this manager lives. */
  readonly #unsaved = new Map<string, StoredRun>();
  readonly #disposal = new AbortController();

  constructor(directory: string, socket?: string) {
    this.owner = { ...newOwner(), socket };
    this.folders = new RunFolders(directory);
    this.#reconciler = new Reconciler(this.owner, this.folders);
  }

  /** Opens the database on first use, and again if its file was replaced or the last attempt to open it failed. */
  async open(): Promise<Database> {
    if (this.#disposal.signal.aborted) throw hasShutDown();
    this.#opening ??= this.#openDb();
    const opening = this.#opening;
    const forget = (): void => {
      if (this.#opening === opening) this.#opening = undefined;
    };
    const db = await opening.catch((error) => {
      forget();
      throw error;
    });
    if (db.isIntact) return db;
    forget();
    return this.open();
  }

  async save(run: StoredRun): Promise<void> {
    await (await this.open()).save(run);
  }

  /** Saves to both the folder and the database, for a step that must be recoverable even after a rebuild. */
  async saveEverywhere(run: StoredRun): Promise<void> {
    await Promise.all([this.folders.write(run), this.save(run)]).catch((error) => {
      throw storeError(this.folders.root, error);
    });
  }

  /** Changes some fields of a settled run's record, as it is now. A run that is missing or live is left alone. */
  amend(id: string, change: Amendment["change"]): Promise<void> {
    return this.amendAll([{ id, change }]);
  }

  /** Commits all the amendments together, and then copies the records to their folders. */
  async amendAll(amendments: Amendment[]): Promise<void> {
    if (amendments.length === 0) return;
    const db = await this.open();
    // Loading imports a run that has only a folder, and releases one whose owner has died.
    for (const { id } of amendments) await this.#load(id);
    try {
      await pLimit(COPIES_AT_ONCE).map(await db.amend(amendments), (id) => this.copyToFolder(db, id));
    } catch (error) {
      throw storeError(this.folders.root, error);
    }
  }

  /** Copies a settled record to its folder. Another change may reach the folder first, so this repeats until what it wrote is still current. */
  async copyToFolder(db: Database, id: string): Promise<void> {
    let written: RunRecord | undefined;
    for (;;) {
      db.refresh();
      const record = db.record(id);
      if (!record || record.owner || isDeepStrictEqual(record, written)) return;
      await this.folders.write({ record, value: db.value(id) });
      written = record;
    }
  }

  /** Stores a run's final record in both places. Either is enough for a later manager to find the outcome. */
  async saveFinal(run: StoredRun, isValueStored: boolean): Promise<void> {
    this.#reconciler.noteCleanedUp(run.record);
    const [folderWrite] = await Promise.allSettled([this.folders.write(run)]);
    try {
      await this.save(isValueStored ? { record: run.record } : run);
    } catch (error) {
      this.#unsaved.set(run.record.id, run);
      throw storeError(this.folders.root, error);
    }
    if (folderWrite.status === "rejected") throw storeError(this.folders.root, folderWrite.reason);
  }

  /** Removes the folder first. Otherwise `importFolders` could bring the run back. */
  async remove(record: RunRecord): Promise<void> {
    await this.folders.remove(record.id);
    await (await this.open()).remove(record);
  }

  async find(id: string): Promise<StoredRun> {
    const found = v.is(RunId, id) ? await this.#load(id) : undefined;
    if (found) return found;
    throw new SubagentError(
      "RUN_NOT_FOUND",
      `There is no run "${clip(id, 64)}". Inspect without an ID, or run "subagents list", to see the runs.`,
    );
  }

  /** Rejects if a manager still owns the run. */
  async findReleased(id: string): Promise<StoredRun> {
    const stored = await this.find(id);
    if (!stored.record.owner) return stored;
    throw stillGoing(id, id);
  }

  /** The run and its successors. Any of them whose owner has died is settled first. */
  async lineage(first: RunRecord): Promise<Lineage> {
    const loaded = new Map<string, RunRecord | undefined>();
    for (let id = first.successor; id && !loaded.has(id); id = loaded.get(id)?.successor)
      loaded.set(id, (await this.#load(id))?.record);
    return lineageOf(first, (id) => loaded.get(id));
  }

  /**
   * The row of the batch's task that this run does, continues, repairs or retries. Undefined outside a batch, and for a
   * run that 0.2.0 started.
   */
  async rowOf(id: string): Promise<TaskRow | undefined> {
    const db = await this.open();
    const row = db.get<TaskRow>(["row", id]);
    if (row) return row;
    const record = db.record(id);
    const earlier = record?.repairs ?? record?.continues ?? record?.retryOf;
    return earlier ? this.rowOf(earlier) : undefined;
  }

  async openBatch(id: string): Promise<StoredBatch> {
    return new StoredBatch(await this.#openRestored(), this.folders, id);
  }

  async findUnfinishedBatch(runIds: string[], out: string | undefined): ReturnType<typeof StoredBatch.findUnfinished> {
    return StoredBatch.findUnfinished(await this.#openRestored(), runIds, out);
  }

  /** Resolves when no manager owns the run. It polls, since nothing announces that an owner was killed. */
  async waitUntilReleased(id: string, signal?: AbortSignal): Promise<StoredRun> {
    for (;;) {
      const stored = await this.find(id);
      if (!stored.record.owner) return stored;
      await sleep(POLL_MS, undefined, { signal });
    }
  }

  /** Oldest first. */
  async list(filter: RunFilter = {}): Promise<RunSummary[]> {
    const db = await this.open();
    // Finding unimported folders means listing them all, so skip it when only the newest runs are wanted.
    const external = filter.newest && hasImportedFolders(db) ? [] : await this.importFolders();
    await this.reconcileAll();
    return listRuns(db, filter, { unsaved: this.#unsaved, external });
  }

  /** Expands a prefix to a full run ID. Rejects if it is ambiguous, and leaves one that names no run for `find` to refuse. */
  async completeId(start: string): Promise<string> {
    const prefix = start.trim().toLowerCase();
    if (!ID_PREFIX.test(prefix)) return prefix;
    return (await idStartingWith(prefix, await this.open(), this.folders)) ?? start;
  }

  /** Imports the folders that the store lacks. Resolves to the runs that another tool is still executing. */
  async importFolders(): Promise<RunSummary[]> {
    return importFolders(await this.open(), this.folders, this.#disposal.signal);
  }

  /** Settles every run whose owner has died. */
  async reconcileAll(): Promise<void> {
    const db = await this.open();
    db.refresh();
    await Promise.all(db.openIds().map((id) => this.#reconciler.reconcile(db.record(id) as RunRecord, db)));
  }

  async dispose(): Promise<void> {
    // A database that failed to open has nothing to close.
    const db = await this.#opening?.catch(ignore);
    this.#disposal.abort();
    await Promise.all([this.#recovery, this.#reconciler.idle()]);
    releaseOwner(this.owner);
    // Each commit has reached the disk, or has reported its failure, so a failure to close loses nothing.
    await db?.close().catch(ignore);
  }

  async #openDb(): Promise<Database> {
    try {
      await this.folders.createRoot();
      const { db, wasDamaged } = await Database.open(join(this.folders.root, "store"), linkStoredRuns);
      // No launch waits for this. If it fails or is cut short, reading a run does the same work and reports the error.
      this.#recovery = this.#recover({ wasDamaged }).catch(ignore);
      return db;
    } catch (error) {
      throw storeError(this.folders.root, error);
    }
  }

  async #recover({ wasDamaged }: { wasDamaged: boolean }): Promise<void> {
    try {
      if (wasDamaged) await this.importFolders();
      await this.reconcileAll();
    } finally {
      await this.#reconciler.idle();
      await removeAbandonedSlots(this.folders.root);
    }
  }

  /** Opens the database, and waits until a new one has all that the folders hold. */
  async #openRestored(): Promise<Database> {
    const db = await this.open();
    if (!hasImportedFolders(db)) await this.importFolders();
    return db;
  }

  async #load(id: string): Promise<StoredRun | undefined> {
    const db = await this.open();
    db.refresh();
    const unsaved = this.#unsaved.get(id);
    if (unsaved) return { ...unsaved, request: db.request(id) };
    const imported = db.has(id) ? undefined : await importFolder(db, this.folders, id);
    if (imported?.isExternal) return imported;
    const stored = db.record(id) ?? imported?.record;
    if (!stored) return undefined;
    const record = await this.#reconciler.reconcile(stored, db);
    // A store that was replaced during the run has its record, and not its request.
    const request = db.request(id) ?? (await this.folders.read(id))?.request;
    return { record, request, value: db.value(id) ?? imported?.value ?? null };
  }
}
