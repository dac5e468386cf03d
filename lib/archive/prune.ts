import { setImmediate as nextTurn } from "node:timers/promises";
import { ignore } from "../../protocol/errors.ts";
import { isDead } from "../processes/owners.ts";
import type { Retention } from "../shapes/options.ts";
import type { BatchRecord } from "../shapes/owner.ts";
import { needsAttention, type RunRecord } from "../shapes/record.ts";
import type { Store } from "../store/store.ts";
import type { Archive } from "./archive.ts";

const DAY_MS = 86_400_000;
const REMOVALS_AT_ONCE = 32;

export interface Pruned {
  removed: string[];
  /** Runs that the rule would remove, but which still hold something that the user needs. */
  spared: string[];
}

/** Removes settled runs that are too old, or beyond the newest few. With a `cwd`, it sees only the runs from there. */
export async function prune(
  archive: Archive,
  { olderThanDays, maxTerminalRuns }: Retention,
  { dryRun = false, cwd, sparedSession }: { dryRun?: boolean; cwd?: string; sparedSession?: string } = {},
): Promise<Pruned> {
  const abandoned = await abandonedBatches(await archive.open(), dryRun);
  const oldest = olderThanDays === undefined ? 0 : Date.now() - olderThanDays * DAY_MS;
  const settled = (await archive.list())
    .filter((run) => run.state !== "running" && (!cwd || run.cwd === cwd))
    .reverse();
  const due = settled.filter(
    ({ startedAt, finishedAt = startedAt }, at) => finishedAt < oldest || at >= (maxTerminalRuns ?? settled.length),
  );
  const pruned: Pruned = { removed: [], spared: [] };
  const remove = async (store: Store, id: string): Promise<void> => {
    const record = store.record(id);
    if (!record) return;
    if (isNeeded(record, store, abandoned) || (sparedSession && record.sessionId === sparedSession))
      return void pruned.spared.push(id);
    pruned.removed.push(id);
    if (dryRun) return;
    if (record.checkout)
      await (await import("../worktrees/remove.ts"))
        .deleteSavedBranch(record.checkout, { unlessMoved: true })
        .catch(ignore);
    if (record.batch) await notePruned(store, record.batch);
    await archive.remove(record);
  };
  for (let at = 0; at < due.length; at += REMOVALS_AT_ONCE) {
    const store = await archive.open();
    await Promise.all([nextTurn(), ...due.slice(at, at + REMOVALS_AT_ONCE).map(({ id }) => remove(store, id))]);
  }
  return pruned;
}

/** Or the batch's command would take the missing results for unfinished tasks, and pay for them again. */
async function notePruned(store: Store, batch: string): Promise<void> {
  const known = store.get<BatchRecord>(["batch", batch]);
  if (known && !known.wasPruned) await store.putAll([[["batch", batch], { ...known, wasPruned: true }]]);
}

/** A batch with no name can never be resumed, so what its dead owner left is of no use. */
async function abandonedBatches(store: Store, dryRun: boolean): Promise<string[]> {
  const abandoned: string[] = [];
  for (const id of store.batchIds()) {
    const batch = store.get<BatchRecord>(["batch", id]);
    if (!batch?.isUnnamed || (batch.owner && !(await isDead(batch.owner)))) continue;
    abandoned.push(id);
    if (dryRun) continue;
    for (const table of ["task", "claim"]) await store.removeAll([table, id]);
    await store.putAll([[["batch", id], undefined]]);
  }
  return abandoned;
}

function isNeeded(record: RunRecord, store: Store, abandoned: string[]): boolean {
  const isInOpenBatch =
    record.batch !== undefined &&
    !abandoned.includes(record.batch) &&
    store.get<BatchRecord>(["batch", record.batch])?.isFinished === false;
  return needsAttention(record) || (record.changes !== undefined && !record.changes.applied) || isInOpenBatch;
}
