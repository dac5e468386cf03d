import type { Owner } from "../../domain/owner.ts";
import { hasWorktree, needsAttention, type RunRecord } from "../../domain/record.ts";
import { settled } from "../../domain/states.ts";
import { endings } from "../../shared/endings.ts";
import { endCommands } from "../../system/processes/commands.ts";
import { isDead, sharesProcesses } from "../../system/processes/owners.ts";
import type { Database } from "../database/database.ts";
import { storeError } from "../database/errors.ts";
import type { RunFolders } from "../folders.ts";
import { cleanUp, commandsOf } from "./clean-up.ts";
import { withUnrecordedUsage } from "./unrecorded-usage.ts";

/** Finishes, for one manager, what runs' dead owners could not. Callers that ask for the same run share the work. */
export class Reconciler {
  readonly #self: Owner;
  readonly #folders: RunFolders;
  readonly #underWay = new Map<string, Promise<RunRecord>>();
  /** Runs whose worktree this manager could not remove. A later manager will try again. */
  readonly #givenUp = new Set<string>();

  constructor(self: Owner, folders: RunFolders) {
    this.#self = self;
    this.#folders = folders;
  }

  /** Resolves to the record as it then stands. A live owner's run is left alone. A failure becomes a warning. */
  async reconcile(record: RunRecord, db: Database): Promise<RunRecord> {
    const { id } = record;
    if (!record.owner && this.#givenUp.has(id)) return record;
    const work = this.#underWay.get(id) ?? this.#tryOnce(record, db).finally(() => this.#underWay.delete(id));
    this.#underWay.set(id, work);
    return work;
  }

  /** Takes a record whose clean-up has ended. If it still has its worktree, this manager does not try again. */
  noteCleanedUp(record: RunRecord): void {
    if (!record.owner && hasWorktree(record)) this.#givenUp.add(record.id);
  }

  /** Resolves when the work that is now under way is over. Its own callers get any error. */
  async idle(): Promise<void> {
    await Promise.allSettled(this.#underWay.values());
  }

  async #tryOnce(seen: RunRecord, db: Database): Promise<RunRecord> {
    const record = await takeOver(seen, this.#self, db, this.#folders).catch((error) => ({
      ...settled(db.record(seen.id) ?? seen, endings.interrupted()),
      warnings: [storeError(this.#folders.root, error).reason],
    }));
    this.noteCleanedUp(record);
    return record;
  }
}

async function takeOver(seen: RunRecord, self: Owner, db: Database, folders: RunFolders): Promise<RunRecord> {
  const previous = seen.owner;
  if (!needsAttention(seen) || (previous && !(await isDead(previous)))) return seen;

  // When the owner's last commit failed, the outcome may still have reached the folder.
  const fromFolder = seen.state === "running" ? await folders.read(seen.id) : undefined;
  const settledInFolder = fromFolder?.record.state === "running" ? undefined : fromFolder;
  const ended = settled(await withUnrecordedUsage(settledInFolder?.record ?? seen, db), endings.interrupted());
  // The record may have passed through other managers, so its commands can be older than its last owner.
  const runCommands = previous && sharesProcesses(previous) ? { ...commandsOf(seen), since: 0 } : undefined;
  const isUnchanged = (current: RunRecord | undefined): boolean =>
    current?.state === seen.state && current.owner?.token === previous?.token && needsAttention(current);
  // Managers race to claim the run and a read may be stale, so the claim is made in a write transaction. It must come
  // before any command is ended, because the commands of a resumed run have the same RUN_MARKER.
  const claim = {
    record: { ...ended, owner: self, commands: runCommands && seen.commands },
    value: settledInFolder?.value,
  };
  const claimed = await db.saveIf(claim, isUnchanged).catch(async (error) => {
    // On a full disk no manager can claim the run, but its commands should still be ended.
    if (runCommands && isUnchanged(db.record(seen.id))) await endCommands(runCommands);
    throw error;
  });
  if (!claimed) return db.record(seen.id) ?? seen;

  const storeRecord = async (record: RunRecord): Promise<void> => {
    await Promise.all([db.save({ record }), folders.write({ record, value: db.value(seen.id) })]);
  };
  const context = { runCommands, folder: folders.path(seen.id), storeRecord };
  const record = await cleanUp({ ...ended, owner: self }, context);
  await storeRecord(record);
  return record;
}
