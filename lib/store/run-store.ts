import { rm, writeFile } from "node:fs/promises";
import { join, sep } from "node:path";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import * as v from "valibot";
import type { TaskRow } from "../domain/batch.ts";
import type { Worktree } from "../domain/changes/worktree.ts";
import { type Lineage, latestOf, lineageOf, predecessorOf, stillGoing } from "../domain/latest.ts";
import type { Owner } from "../domain/owner.ts";
import { hasWorktree, RunId, type RunRecord, type RunSummary } from "../domain/record.ts";
import type { RunRequest, TranscriptStart } from "../domain/request.ts";
import { settled } from "../domain/states.ts";
import type { RunFilter } from "../domain/views.ts";
import { summaryOf } from "../domain/views.ts";
import { endings } from "../shared/endings.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import { clip } from "../shared/text/wording.ts";
import { newOwner, releaseOwner } from "../system/processes/owners.ts";
import { removeAbandonedSlots } from "../worktrees/abandoned.ts";
import { restoreBatches } from "./claim-file.ts";
import { type Amendment, Database, putRun } from "./database/database.ts";
import { storeError } from "./database/errors.ts";
import type { StoredRun } from "./database/format.ts";
import { linkStoredRuns, linkTo } from "./database/successors.ts";
import { KeyValueTable } from "./database/table.ts";
import { RunFolders } from "./folders.ts";
import { reconcile } from "./recovery/reconcile.ts";
import { StoredBatch } from "./stored-batch.ts";

const POLL_MS = 100;
const IMPORTS_AT_ONCE = 64;
const READS_BETWEEN_YIELDS = 1000;

/** Stores every run. Keeps the database and the run folders consistent, and recovers runs whose owner has died. */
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
  #recovery: Promise<unknown> | undefined;
  readonly #reconciling = new Map<string, Promise<RunRecord>>();
  /** Runs whose worktree this manager could not remove. A later manager will try again. */
  readonly #givenUp = new Set<string>();
  /** Outcomes that could not be saved. They can be inspected for as long as this manager lives. */
  readonly #unsaved = new Map<string, StoredRun>();
  #disposed = false;

  constructor(directory: string, socket?: string) {
    this.owner = { ...newOwner(), socket };
    this.folders = new RunFolders(directory);
  }

  /** Opens the database on first use, and again if its file was replaced or the last attempt to open it failed. */
  async open(): Promise<Database> {
    if (this.#disposed) throw hasShutDown();
    this.#opening ??= this.#openDb();
    const opening = this.#opening;
    const db = await opening.catch(ignore);
    if (db?.isIntact) return db;
    if (this.#opening === opening) this.#opening = undefined;
    return db ? this.open() : opening;
  }

  /** Stores a new run. The folder is written first, so that the database can always be rebuilt from the folders. */
  async create(record: RunRecord, launchRequest: RunRequest, transcript: TranscriptStart): Promise<void> {
    const db = await this.open();
    const request = { ...launchRequest, mode: record.mode };
    try {
      await this.folders.create(record.id);
      await this.folders.startTranscript(record, transcript);
      await this.folders.write({ record, request });
      await (predecessorOf(record) ? this.#saveSuccessor(db, { record, request }) : db.save({ record, request }));
    } catch (error) {
      await this.folders.remove(record.id).catch(ignore);
      throw storeError(this.folders.root, error);
    }
  }

  async #saveSuccessor(db: Database, run: StoredRun): Promise<void> {
    const link = await db.transact((put) => {
      const link = linkTo(run.record, db);
      if (link.kind === "linked") putRun(put, { record: link.last });
      if (link.kind !== "refused") putRun(put, run);
      return link;
    });
    if (link.kind === "refused") throw link.error;
    // The run is stored, so it must start. A rebuild from the folders derives a link that is missing there.
    if (link.kind === "linked") await this.#copyToFolder(db, link.last.id).catch(ignore);
  }

  /** Claims an unfinished run in order to resume it. Its existing work is kept even if this fails. */
  async reopen(record: RunRecord, transcript: TranscriptStart): Promise<void> {
    try {
      const db = await this.open();
      const isFree = (current: RunRecord): boolean =>
        current.successor === record.successor && !lineageOf(current, (id) => db.record(id)).some(({ owner }) => owner);
      const isOurs = await db.saveIf({ record }, (current) => !!current && isFree(current));
      if (!isOurs)
        throw new SubagentError("AGENT_FAILED", `Another process has just taken run ${record.id}. Try again.`);
      await this.folders.create(record.id);
      await Promise.all([this.folders.reopen(record), this.folders.startTranscript(record, transcript)]);
    } catch (error) {
      throw storeError(this.folders.root, error);
    }
  }

  async save(run: StoredRun): Promise<void> {
    await (await this.open()).save(run);
  }

  /** Saves to both the folder and the database, for a step that must be recoverable even after a rebuild. */
  async saveEverywhere(run: StoredRun): Promise<void> {
    await Promise.all([this.folders.write(run), this.save(run)]).catch((error) =>
      Promise.reject(storeError(this.folders.root, error)),
    );
  }

  /** Stores a settled run from another machine, replacing any with its ID. `complete` may add files to its folder. */
  async importRun(
    run: StoredRun,
    transcript: Buffer,
    complete: (folder: string) => Promise<Partial<RunRecord>>,
  ): Promise<RunRecord> {
    const { folders } = this;
    const { id } = run.record;
    const transcriptPath = folders.path(id, "transcript.jsonl");
    await folders.create(id);
    if (transcript.length > 0) await writeFile(transcriptPath, transcript, { mode: 0o600 });
    const record = { ...run.record, transcriptPath, ...(await complete(folders.path(id))) };
    await rm(folders.path(id, "failure.json"), { force: true });
    await this.saveEverywhere({ ...run, record });
    return record;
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
      await pLimit(IMPORTS_AT_ONCE).map(await db.amend(amendments), (id) => this.#copyToFolder(db, id));
    } catch (error) {
      throw storeError(this.folders.root, error);
    }
  }

  /** Another amendment may reach the folder first, so this repeats until what it wrote is still current. */
  async #copyToFolder(db: Database, id: string): Promise<void> {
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
    this.#giveUpOnWorktree(run.record);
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

  /** Lists runs, oldest first. Yields to the event loop regularly, since there may be tens of thousands. */
  async list(filter: RunFilter = {}): Promise<RunSummary[]> {
    const db = await this.open();
    const { newest = Number.POSITIVE_INFINITY } = filter;
    // Finding unimported folders means listing them all, so skip it when only the newest runs are wanted.
    const external = filter.newest && db.get(["imported"]) ? [] : await this.importFolders();
    await this.reconcileAll();
    const summaries: RunSummary[] = [];
    let read = 0;
    for (const stored of db.summaries(filter.sessionId)) {
      const unsaved = this.#unsaved.get(stored.id);
      const summary = unsaved ? summaryOf(unsaved.record) : withoutOutdatedChanges(stored, db);
      if (matchesFilter(summary, filter) && summaries.push(summary) === newest) break;
      if (++read % READS_BETWEEN_YIELDS === 0) await nextTurn();
    }
    const all = [...summaries.reverse(), ...external.filter((run) => matchesFilter(run, filter))];
    return all.sort((a, b) => a.startedAt - b.startedAt).slice(-newest);
  }

  /** Expands a prefix to a full run ID. Rejects if the prefix is ambiguous. */
  async completeId(start: string): Promise<string> {
    const prefix = start.trim().toLowerCase();
    if (!/^[\da-f-]{1,35}$/.test(prefix)) return prefix;
    const stored = (await this.open()).runIdsFrom(prefix);
    const ids = stored.length > 0 ? stored : (await this.folders.ids()).filter((id) => id.startsWith(prefix));
    if (ids.length <= 1) return ids[0] ?? start;
    throw new SubagentError(
      "RUN_NOT_FOUND",
      `"${prefix}": Give more of the ID: it could be ${ids.slice(0, 5).join(", ")}.`,
    );
  }

  /** Imports the folders that the store lacks. Resolves to the runs that another tool is still executing. */
  async importFolders(): Promise<RunSummary[]> {
    const db = await this.open();
    const missing: string[] = [];
    for (const [at, id] of (await this.folders.ids()).entries()) {
      if (at % READS_BETWEEN_YIELDS === 0) await nextTurn();
      if (this.#disposed) return [];
      if (!db.has(id)) missing.push(id);
    }
    const external: RunSummary[] = [];
    for (let at = 0; at < missing.length && !this.#disposed; at += IMPORTS_AT_ONCE) {
      const runs = await Promise.all(missing.slice(at, at + IMPORTS_AT_ONCE).map((id) => this.#import(db, id)));
      external.push(...runs.flatMap((run) => (run?.isExternal ? [summaryOf(run.record)] : [])));
    }
    if (!this.#disposed && missing.some((id) => db.has(id))) await linkStoredRuns(db);
    if (!this.#disposed && !db.get(["imported"])) {
      await restoreBatches(db, this.folders);
      await db.putAll([[["imported"], true]]).catch(ignore);
    }
    return external;
  }

  /** Opens the database, and waits until a new one has all that the folders hold. */
  async #openRestored(): Promise<Database> {
    const db = await this.open();
    if (!db.get(["imported"])) await this.importFolders();
    return db;
  }

  async reconcileAll(): Promise<void> {
    const db = await this.open();
    db.refresh();
    await Promise.all(db.openIds().map((id) => this.#reconcile(db, db.record(id) as RunRecord)));
  }

  async dispose(): Promise<void> {
    const db = await this.#opening?.catch(ignore);
    this.#disposed = true;
    await Promise.allSettled([this.#recovery, ...this.#reconciling.values()]);
    releaseOwner(this.owner);
    await db?.close().catch(ignore);
  }

  async #openDb(): Promise<Database> {
    try {
      await this.folders.createRoot();
      const { db, wasDamaged } = await Database.open(join(this.folders.root, "store"), linkStoredRuns);
      // Recovery runs in the background, so that no launch waits for it.
      this.#recovery = Promise.resolve()
        .then(() => (wasDamaged ? this.importFolders() : undefined))
        .then(() => this.reconcileAll())
        .finally(() => Promise.allSettled(this.#reconciling.values()))
        .finally(() => removeAbandonedSlots(this.folders.root))
        .catch(ignore);
      return db;
    } catch (error) {
      throw storeError(this.folders.root, error);
    }
  }

  async #load(id: string): Promise<StoredRun | undefined> {
    const db = await this.open();
    db.refresh();
    const unsaved = this.#unsaved.get(id);
    if (unsaved) return { ...unsaved, request: db.request(id) };
    const imported = db.has(id) ? undefined : await this.#import(db, id);
    if (imported?.isExternal) return imported;
    const stored = db.record(id) ?? imported?.record;
    if (!stored) return undefined;
    const record = await this.#reconcile(db, stored);
    // A store that was replaced during the run has its record, and not its request.
    const request = db.request(id) ?? (await this.folders.read(id))?.request;
    return { record, request, value: db.value(id) ?? imported?.value ?? null };
  }

  async #import(db: Database, id: string): Promise<StoredRun | undefined> {
    const run = await this.folders.read(id);
    if (run && !run.isExternal) await db.saveIf(run, (current) => current === undefined).catch(ignore);
    return run;
  }

  #reconcile(db: Database, record: RunRecord): Promise<RunRecord> {
    const { id } = record;
    if (!record.owner && this.#givenUp.has(id)) return Promise.resolve(record);
    const work =
      this.#reconciling.get(id) ??
      reconcile(record, this.owner, db, this.folders)
        .catch((error) => ({
          ...settled(db.record(id) ?? record, endings.interrupted()),
          warnings: [storeError(this.folders.root, error).reason],
        }))
        .then((result) => this.#giveUpOnWorktree(result))
        .finally(() => this.#reconciling.delete(id));
    this.#reconciling.set(id, work);
    return work;
  }

  #giveUpOnWorktree(record: RunRecord): RunRecord {
    if (!record.owner && hasWorktree(record)) this.#givenUp.add(record.id);
    return record;
  }
}

/** Changes that a successor has taken over no longer wait to be applied. */
function withoutOutdatedChanges(summary: RunSummary, db: Database): RunSummary {
  const { unapplied, ...rest } = summary;
  const record = unapplied && summary.successor && db.record(summary.id);
  if (!record) return summary;
  return latestOf(lineageOf(record, (id) => db.record(id))).changed.includes(record) ? summary : rest;
}

function matchesFilter(run: RunSummary, { sessionId, state, directory, batch }: RunFilter): boolean {
  return (
    (sessionId === undefined || run.sessionId === sessionId) &&
    (state === undefined || run.state === state) &&
    (directory === undefined || join(run.cwd ?? "", sep).startsWith(join(directory, sep))) &&
    (batch === undefined || !!run.batch?.startsWith(batch))
  );
}
