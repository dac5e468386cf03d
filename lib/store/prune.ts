import { setImmediate as nextTurn } from "node:timers/promises";
import type { BatchRecord } from "../domain/batch.ts";
import type { Retention } from "../domain/options.ts";
import { needsAttention, type RunRecord } from "../domain/record.ts";
import { isDead } from "../processes/owners.ts";
import { ignore } from "../shared/errors.ts";
import type { Database } from "./database.ts";
import type { RunStore } from "./run-store.ts";
import { StoredBatch } from "./stored-batch.ts";

const DAY_MS = 86_400_000;
const REMOVALS_AT_ONCE = 32;

export interface PruneOptions {
  dryRun?: boolean;
  cwd?: string;
  sparedSession?: string;
}

export interface Pruned {
  removed: string[];
  /** Runs that the rule would remove, but which still hold something that the user needs. */
  spared: string[];
}

/** Removes settled runs that are too old, or beyond the newest few. With a `cwd`, it sees only the runs from there. */
export async function prune(
  store: RunStore,
  { olderThanDays, maxTerminalRuns }: Retention,
  { dryRun = false, cwd, sparedSession }: PruneOptions = {},
): Promise<Pruned> {
  const abandoned = await abandonedBatches(await store.open(), dryRun);
  const oldest = olderThanDays === undefined ? 0 : Date.now() - olderThanDays * DAY_MS;
  const settled = (await store.list()).filter((run) => run.state !== "running" && (!cwd || run.cwd === cwd)).reverse();
  const due = settled.filter(
    ({ startedAt, finishedAt = startedAt }, at) => finishedAt < oldest || at >= (maxTerminalRuns ?? settled.length),
  );
  const pruned: Pruned = { removed: [], spared: [] };
  const remove = async (db: Database, id: string): Promise<void> => {
    const record = db.record(id);
    if (!record) return;
    if (isNeeded(record, db, abandoned) || (sparedSession && record.sessionId === sparedSession))
      return void pruned.spared.push(id);
    pruned.removed.push(id);
    if (dryRun) return;
    if (record.checkout)
      await (await import("../worktrees/remove.ts"))
        .deleteSavedBranch(record.checkout, { unlessMoved: true })
        .catch(ignore);
    if (record.batch) await notePruned(db, record.batch);
    await store.remove(record);
  };
  for (let at = 0; at < due.length; at += REMOVALS_AT_ONCE) {
    const db = await store.open();
    await Promise.all([nextTurn(), ...due.slice(at, at + REMOVALS_AT_ONCE).map(({ id }) => remove(db, id))]);
  }
  return pruned;
}

/** Marks the batch as pruned. Otherwise its command would treat the missing results as unfinished, and pay again. */
async function notePruned(db: Database, batch: string): Promise<void> {
  const known = db.get<BatchRecord>(["batch", batch]);
  if (known && !known.wasPruned) await db.putAll([[["batch", batch], { ...known, wasPruned: true }]]);
}

/** Removes unnamed batches that have no live owner, since they can never be resumed, and returns their IDs. */
async function abandonedBatches(db: Database, dryRun: boolean): Promise<string[]> {
  const abandoned: string[] = [];
  for (const id of db.batchIds()) {
    const batch = db.get<BatchRecord>(["batch", id]);
    if (!batch?.isUnnamed || (batch.owner && !(await isDead(batch.owner)))) continue;
    abandoned.push(id);
    if (dryRun) continue;
    await new StoredBatch(db, id).close(undefined);
  }
  return abandoned;
}

function isNeeded(record: RunRecord, db: Database, abandoned: string[]): boolean {
  const isInOpenBatch =
    record.batch !== undefined &&
    !abandoned.includes(record.batch) &&
    db.get<BatchRecord>(["batch", record.batch])?.isFinished === false;
  return needsAttention(record) || (record.changes !== undefined && !record.changes.applied) || isInOpenBatch;
}
