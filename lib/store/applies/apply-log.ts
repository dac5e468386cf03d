// Each checkout has a log of the applies and undos that were made in it. One of them at a time is a transaction:
//
//   1. `begin` makes a pending entry, and a folder for copies of the files that will be replaced.
//   2. `update` adds the whole change to that entry, before anything of the user's is touched.
//   3. The caller replaces the files, or moves the branch.
//   4. `commit` updates the runs' records, and moves the entry into the log.
//
// If the process is killed before the last step, the next command finds the pending entry, and commits or aborts it.
// The log is plain files, so it outlives a rebuild of the database. Only the holder of the checkout's lock may write it.

import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import * as v from "valibot";
import { withApplied, withoutApplied } from "../../domain/changes/applied.ts";
import { LogEntry } from "../../domain/changes/log-entry.ts";
import type { Repository } from "../../domain/changes/worktree.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import { sharedGit } from "../../git/git.ts";
import { SubagentError, unlessMissing } from "../../shared/errors.ts";
import { newOwner } from "../../system/processes/owners.ts";
import type { RunStore } from "../run-store.ts";

const SEQUENCE_DIGITS = 8;
const StoredEntry = v.pipe(v.string(), v.parseJson(), LogEntry);

export class ApplyLog {
  readonly folder: string;
  readonly pendingFile: string;
  readonly #store: RunStore;

  constructor(store: RunStore, root: string) {
    const name = createHash("sha256").update(root).digest("hex").slice(0, 16);
    this.#store = store;
    this.folder = join(logsFolder(store), name);
    this.pendingFile = join(pendingFolder(store), `${name}.json`);
  }

  /** The committed entries, oldest first. */
  entries(): Promise<LogEntry[]> {
    return entriesIn(this.folder);
  }

  entry(id: string): Promise<LogEntry | undefined> {
    return readEntry(this.#fileOf(id));
  }

  pending(): Promise<LogEntry | undefined> {
    return readEntry(this.pendingFile);
  }

  /** The folder with the entry's copies of the user's files. */
  copiesOf(id: string): string {
    return join(this.folder, id);
  }

  async begin({ root, rootId, commonDir }: Repository): Promise<LogEntry> {
    const sequence = String((await entryFilesIn(this.folder)).length + 1).padStart(SEQUENCE_DIGITS, "0");
    // Another store may have an entry with this number, and its ref is in the same repository.
    const id = `${sequence}-${randomUUID().slice(0, 8)}`;
    const change = { kind: "preparing" } as const;
    const entry = { id, root, rootId, commonDir, owner: newOwner(), added: [], removed: [], change };
    await mkdir(dirname(this.pendingFile), { recursive: true, mode: 0o700 });
    await this.update(entry);
    await mkdir(this.copiesOf(id), { recursive: true, mode: 0o700 });
    return entry;
  }

  async update(entry: LogEntry): Promise<void> {
    const draft = `${this.pendingFile}.new`;
    await writeFile(draft, JSON.stringify(entry), { mode: 0o600, flush: true });
    await rename(draft, this.pendingFile);
  }

  /** Call it once the entry's change has been made. Repeating it after a kill does no harm. */
  async commit({ id, added, removed }: LogEntry): Promise<void> {
    await this.#store.amendAll([
      ...removed.map(([run, place]) => ({ id: run, change: (record: RunRecord) => withoutApplied(record, place) })),
      ...added.map(([run, place]) => ({ id: run, change: (record: RunRecord) => withApplied(record, place) })),
    ]);
    await rename(this.pendingFile, this.#fileOf(id));
  }

  /** Call it once nothing of the entry's change is left. */
  async abort(entry: LogEntry): Promise<void> {
    await this.#release(entry);
    await rm(this.pendingFile, { force: true });
  }

  /**
   * Logs the entry with no change, and warns its runs. It names them only so that its copies last until they are pruned.
   * The outcome is stored first, so that after a kill the next command repeats this, and deletes no copy.
   */
  async abortKeepingCopies(entry: LogEntry, message: string): Promise<void> {
    const runs = [...entry.added, ...entry.removed];
    await this.update({ ...entry, added: [], removed: runs, change: { kind: "mixed", message } });
    await this.#store.amendAll(runs.map(([id]) => ({ id, change: (record) => withWarning(record, message) })));
    await rename(this.pendingFile, this.#fileOf(entry.id));
  }

  /** Deletes the copies and commits of each entry whose runs have all been pruned. */
  static async releaseUnused(store: RunStore): Promise<void> {
    const db = await store.open();
    for (const name of (await readdir(logsFolder(store)).catch(unlessMissing)) ?? []) {
      const entries = await entriesIn(join(logsFolder(store), name));
      const unused = entries.filter(({ added, removed }) => ![...added, ...removed].some(([run]) => db.has(run)));
      for (const entry of unused) {
        const log = new ApplyLog(store, entry.root);
        if (existsSync(log.copiesOf(entry.id))) await log.#release(entry);
        // While the checkout exists, a batch may need the files' versions that the entry holds.
        if (!existsSync(entry.root)) await rm(log.#fileOf(entry.id), { force: true });
      }
    }
  }

  #fileOf(id: string): string {
    return join(this.folder, `${id}.json`);
  }

  async #release(entry: LogEntry): Promise<void> {
    if (existsSync(entry.commonDir)) await sharedGit(entry).updateRefs([[refOf(entry), undefined]]);
    await rm(this.copiesOf(entry.id), { recursive: true, force: true });
  }
}

/** The ref that keeps git from collecting the commits which undo the entry. */
export function refOf({ id }: LogEntry): string {
  return `refs/subagents/applied/${id}`;
}

/** The pending entries of all checkouts. Their processes may still be at work. */
export function pendingEntries(store: RunStore): Promise<LogEntry[]> {
  return entriesIn(pendingFolder(store));
}

function logsFolder({ folders }: RunStore): string {
  return join(folders.root, "applies", "logs");
}

function pendingFolder({ folders }: RunStore): string {
  return join(folders.root, "applies", "pending");
}

async function entryFilesIn(folder: string): Promise<string[]> {
  const names = (await readdir(folder).catch(unlessMissing)) ?? [];
  return names.filter((name) => name.endsWith(".json")).sort();
}

async function entriesIn(folder: string): Promise<LogEntry[]> {
  const entries: LogEntry[] = [];
  for (const name of await entryFilesIn(folder)) {
    const entry = await readEntry(join(folder, name));
    if (entry) entries.push(entry);
  }
  return entries;
}

async function readEntry(file: string): Promise<LogEntry | undefined> {
  const text = await readFile(file, "utf8").catch(unlessMissing);
  if (text === undefined) return undefined;
  const { success, output } = v.safeParse(StoredEntry, text);
  if (success) return output;
  throw new SubagentError(
    "INTERNAL_ERROR",
    `${file}, the record of an apply, is damaged. Check your files with "git status", and then delete it.`,
  );
}
