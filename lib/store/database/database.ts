import { needsAttention, type RunRecord, type RunSummary } from "../../domain/record.ts";
import { summaryOf } from "../../domain/views.ts";
import { within } from "../../shared/async.ts";
import { hasShutDown, messageOf, SubagentError } from "../../shared/errors.ts";
import { FORMAT, type StoredRun } from "./format.ts";
import { ensureIntact } from "./integrity.ts";
import type { Key, Lmdb } from "./lmdb.ts";
import { migrateRecord, migrateSummary } from "./migrate.ts";
import { type FileState, fileState, hasOnlyGrown, WRITER_TRUSTED_MS, writeSeal } from "./seal.ts";

const RUN_TABLES = ["run", "request", "value", "row", "open"];
const SEAL_DELAY_MS = 100;
const REMOVALS_AT_ONCE = 1000;
const PAGE = 200;
const CAUSE_WAIT_MS = 100;
/** After a failed commit, LMDB may wait for a flush that never comes. */
const CLOSE_WAIT_MS = 1000;
/** Sorts after every part of a key that we write. */
const LAST = "\uffff";

/** The records, in LMDB. docs/architecture.md lists the keys. Any number of processes may share it. */
export class Database {
  readonly #path: string;
  readonly #opened: Lmdb;
  readonly #commits = new Set<Promise<unknown>>();
  #isClosed = false;
  #file: FileState | undefined;
  #lastCommit: { file: FileState | undefined; at: number } | undefined;
  #sealTimer: NodeJS.Timeout | undefined;

  /** `upgrade` is given a store of an earlier format. It is called again at the next opening if it does not finish. */
  static async open(
    path: string,
    upgrade?: (db: Database) => Promise<void>,
  ): Promise<{ db: Database; wasDamaged: boolean }> {
    const [wasDamaged, { openDatabase }] = await Promise.all([ensureIntact(path), import("./lmdb.ts")]);
    const db = new Database(path, openDatabase(path));
    const format = db.get<number>(["format"]);
    if (format !== undefined && format > FORMAT) {
      await db.close();
      const reason = `The store at ${path} has format ${format}, and this release reads format ${FORMAT}.`;
      throw new SubagentError("INTERNAL_ERROR", `${reason} Update pi-subagent-pool.`);
    }
    if (format !== FORMAT) {
      const isNew = format === undefined;
      if (!isNew) await upgrade?.(db);
      await db.putAll([[["format"], FORMAT]]);
    }
    return { db, wasDamaged };
  }

  private constructor(path: string, lmdb: Lmdb) {
    this.#path = path;
    this.#opened = lmdb;
    this.#file = fileState(path);
  }

  /** Throws if the database is closed. LMDB itself would throw later, from a timer, where nothing can catch it. */
  get #lmdb(): Lmdb {
    if (this.#isClosed) throw hasShutDown();
    return this.#opened;
  }

  /** False once the file has been removed, replaced or truncated. Reading it then would crash the process. */
  get isIntact(): boolean {
    const now = fileState(this.#path);
    if (!hasOnlyGrown(this.#file, now)) return false;
    this.#file = now;
    return true;
  }

  record(id: string): RunRecord | undefined {
    const record = this.get<RunRecord>(["run", id]);
    return record && migrateRecord(record, (other) => this.record(other));
  }

  request(id: string): StoredRun["request"] {
    return this.get(["request", id]);
  }

  value(id: string): unknown {
    return this.get(["value", id]);
  }

  has(id: string): boolean {
    return this.#lmdb.doesExist(["run", id]);
  }

  /** The runs that have an owner or an unfinished clean-up. */
  openIds(): string[] {
    return [...this.valuesUnder<string>(["open"])];
  }

  /** Yields summaries lazily, newest first, for every run or for those of one conversation. */
  *summaries(sessionId?: string): Generator<RunSummary> {
    const index = sessionId === undefined ? ["started"] : ["session", sessionId];
    for (const summary of this.valuesUnder<RunSummary>(index, { reverse: true }))
      yield migrateSummary(summary, (id) => this.record(id));
  }

  runIdsFrom(prefix: string): string[] {
    return [...this.#lmdb.getKeys({ start: ["run", prefix], end: ["run", prefix + LAST] })].map(
      ([, id]) => id as string,
    );
  }

  /** Commits the parts together. A part that is left out stays as it is. */
  save(run: StoredRun): Promise<void> {
    return this.#write((put) => putRun(put, run));
  }

  /** Saves only if the stored record passes the test, as one step against every other process. */
  saveIf(run: StoredRun, test: (current: RunRecord | undefined) => boolean): Promise<boolean> {
    return this.transact((put) => {
      const passes = test(this.record(run.record.id));
      if (passes) putRun(put, run);
      return passes;
    });
  }

  /** Changes settled runs' records as they are now, as one step against every other process. Resolves to those changed. */
  amend(amendments: Amendment[]): Promise<string[]> {
    return this.transact((put) => {
      const changed = new Map<string, RunRecord>();
      for (const { id, change } of amendments) {
        const record = changed.get(id) ?? this.record(id);
        if (record && !record.owner) changed.set(id, { ...record, ...change(record) });
      }
      for (const record of changed.values()) putRun(put, { record });
      return [...changed.keys()];
    });
  }

  remove(record: RunRecord): Promise<void> {
    const keys = [...RUN_TABLES.map((table) => [table, record.id]), ...indexKeys(record)];
    return this.putAll(keys.map((key) => [key, undefined]));
  }

  batchIds(): string[] {
    return this.keysUnder(["batch"]).map(([, id]) => id as string);
  }

  putAll(entries: [Key, unknown][]): Promise<void> {
    return this.#write((put) => {
      for (const [key, value] of entries) put(key, value);
    });
  }

  async removeAll(prefix: Key): Promise<void> {
    for (;;) {
      const keys = this.keysUnder(prefix, REMOVALS_AT_ONCE);
      if (keys.length === 0) return;
      await this.putAll(keys.map((key) => [key, undefined]));
    }
  }

  get<T>(key: Key): T | undefined {
    return this.#lmdb.get(key) as T | undefined;
  }

  /** One atomic commit whose callback runs under the write lock, where reads are never stale. */
  transact<T>(changes: (put: Put) => T): Promise<T> {
    return this.#commit(() => this.#lmdb.transaction(() => changes(this.#put)));
  }

  /** Reads see a snapshot until the next turn of the event loop. This makes them see other processes' commits now. */
  refresh(): void {
    this.#lmdb.resetReadTxn();
  }

  async close(): Promise<void> {
    // Queued transactions still need the database, so let them finish first. Their callers get any error.
    await within(CLOSE_WAIT_MS, Promise.allSettled(this.#commits));
    this.#isClosed = true;
    clearTimeout(this.#sealTimer);
    if (!this.isIntact) return;
    await within(CLOSE_WAIT_MS, this.#opened.close());
    // Seal only a recent commit. An older one is sealed already, and another Pi may have written a newer seal.
    if (this.#lastCommit && performance.now() - this.#lastCommit.at < 2 * WRITER_TRUSTED_MS)
      await writeSeal(this.#path, this.#lastCommit.file);
  }

  /** Called only inside a commit, whose own promise reports any failure. */
  readonly #put: Put = (key, value) => {
    if (value === undefined) void this.#lmdb.remove(key);
    else void this.#lmdb.put(key, value);
  };

  keysUnder(prefix: Key, limit?: number): Key[] {
    return [...this.#lmdb.getKeys({ start: prefix, end: [...prefix, LAST], limit })];
  }

  /** Reads a page at a time, so that no cursor stays open between yields and the store can close meanwhile. */
  *valuesUnder<T>(prefix: Key, { reverse = false } = {}): Generator<T> {
    const afterLast = [...prefix, LAST];
    const end = reverse ? prefix : afterLast;
    let start = reverse ? afterLast : prefix;
    for (let exclusiveStart = false; ; exclusiveStart = true) {
      const page = [...this.#lmdb.getRange({ start, end, reverse, exclusiveStart, limit: PAGE })];
      for (const { key, value } of page) {
        start = key;
        yield value as T;
      }
      if (page.length < PAGE) return;
    }
  }

  /** One atomic commit. The callback runs at once, and LMDB's own thread does the rest. */
  async #write(changes: (put: Put) => void): Promise<void> {
    await this.#commit(() => this.#lmdb.batch(() => changes(this.#put)));
  }

  async #commit<T>(start: () => Promise<T>): Promise<T> {
    const commit = start();
    this.#commits.add(commit);
    try {
      const result = await commit.finally(() => this.#commits.delete(commit));
      this.#seal();
      return result;
    } catch (error) {
      const cause = await causeOf(error);
      throw new Error(messageOf(cause), { cause });
    }
  }

  #seal(): void {
    if (!this.isIntact) return;
    this.#lastCommit = { file: this.#file, at: performance.now() };
    this.#sealTimer ??= setTimeout(() => {
      this.#sealTimer = undefined;
      void writeSeal(this.#path, this.#lastCommit?.file, { isWriting: true });
    }, SEAL_DELAY_MS).unref();
  }
}

/** A change to some fields of a settled run's record. A run that is missing or live is left alone. */
export interface Amendment {
  id: string;
  change(record: RunRecord): Partial<RunRecord>;
}

/** Sets a key, or removes it when the value is undefined. */
export type Put = (key: Key, value: unknown) => void;

export function putRun(put: Put, { record, request, value }: StoredRun): void {
  put(["run", record.id], record);
  put(["open", record.id], needsAttention(record) ? record.id : undefined);
  for (const key of indexKeys(record)) put(key, summaryOf(record));
  if (request !== undefined) put(["request", record.id], request);
  if (value !== undefined) put(["value", record.id], value);
}

function indexKeys({ id, sessionId, startedAt, sequence }: RunRecord): Key[] {
  const order = [startedAt, sequence, id];
  return [["started", ...order], ...(sessionId === undefined ? [] : [["session", sessionId, ...order]])];
}

/** LMDB gives a failed commit's real cause as a second rejected promise, which would end Pi if it were left unhandled. */
async function causeOf(error: unknown): Promise<unknown> {
  const { commitError } = error as { commitError?: Promise<never> };
  if (!commitError) return error;
  const cause = commitError.catch((reason: unknown) => reason);
  return (await within(CAUSE_WAIT_MS, cause)) ?? error;
}
