import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import type { BatchRecord } from "../domain/batch.ts";
import { changeStateOf } from "../domain/changes/applied.ts";
import { lineageOf, predecessorOf } from "../domain/latest.ts";
import type { Retention } from "../domain/options.ts";
import { needsAttention, type RunRecord, type RunSummary } from "../domain/record.ts";
import { ignore } from "../shared/errors.ts";
import { isDead } from "../system/processes/owners.ts";
import { deleteSavedWork } from "../worktrees/remove.ts";
import { ApplyLog, pendingEntries } from "./applies/apply-log.ts";
import { settleAbandoned } from "./applies/settle-apply.ts";
import type { Database } from "./database/database.ts";
import type { RunStore } from "./run-store.ts";
import { StoredBatch } from "./stored-batch.ts";
import { isUnreported } from "./unreported.ts";

const DAY_MS = 86_400_000;
const REMOVALS_AT_ONCE = 32;

export interface PruneOptions {
  dryRun?: boolean;
  cwd?: string;
  /** Present when the `retention` setting prunes. That spares the runs of this conversation, and any unreported run. */
  automatic?: { sessionId: string | undefined };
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
  { dryRun = false, cwd, automatic }: PruneOptions = {},
): Promise<Pruned> {
  if (!dryRun) await settleAbandoned(store);
  const abandoned = await abandonedBatches(store, dryRun);
  const oldest = olderThanDays === undefined ? 0 : Date.now() - olderThanDays * DAY_MS;
  const all = await store.list();
  const settled = all.filter((run) => run.state !== "running" && (!cwd || run.cwd === cwd)).reverse();
  const due = settled.filter(
    ({ startedAt, finishedAt = startedAt }, at) => finishedAt < oldest || at >= (maxTerminalRuns ?? settled.length),
  );
  const isSpared = await sparing(store, all, abandoned, automatic);
  const unneeded = new Set<string>();
  for (const [at, { id }] of due.entries()) {
    if (at % REMOVALS_AT_ONCE === 0) await nextTurn();
    const record = (await store.open()).record(id);
    if (record && !isSpared(record)) unneeded.add(id);
  }
  const removed = withoutNeededLinks(unneeded, all, await store.open());
  const pruned = { removed: [...removed], spared: due.map(({ id }) => id).filter((id) => !removed.has(id)) };
  if (dryRun) return pruned;

  // Without the mark, a batch's command would treat the missing results as unfinished, and pay again.
  for (const batch of new Set(due.flatMap(({ id, batch }) => (batch && removed.has(id) ? [batch] : []))))
    await new StoredBatch(await store.open(), store.folders, batch).markPruned(removed);
  await pLimit(REMOVALS_AT_ONCE).map(pruned.removed, async (id) => {
    const record = (await store.open()).record(id);
    // A batch may have taken the run up again meanwhile.
    if (!record || needsAttention(record)) return;
    await deleteSavedWork(record).catch(ignore);
    await store.remove(record);
  });
  await ApplyLog.releaseUnused(store);
  return pruned;
}

/**
 * A run that stays keeps its successors, or its ID would mean outdated work again. A batch's results name its task's
 * first run, so that one stays for as long as a later one does.
 */
function withoutNeededLinks(unneeded: Set<string>, all: RunSummary[], db: Database): Set<string> {
  const removed = new Set(unneeded);
  for (const { id } of all.filter(({ successor }) => successor)) {
    const record = db.record(id);
    const lineage = record ? lineageOf(record, (other) => db.record(other)) : [];
    const isNamedByBatch = !!record?.batch && lineage.some((run) => predecessorOf(run) && !removed.has(run.id));
    if (!removed.has(id) || isNamedByBatch) for (const run of lineage) removed.delete(run.id);
  }
  return removed;
}

/** Returns the test for runs that still hold something that the user or another run needs. */
async function sparing(
  store: RunStore,
  all: RunSummary[],
  abandoned: string[],
  automatic: PruneOptions["automatic"],
): Promise<(record: RunRecord) => boolean> {
  const db = await store.open();
  // Applying a run needs to know which of the runs that it builds on have been applied.
  const unapplied = all.filter(({ state, unapplied }) => state === "running" || unapplied !== undefined);
  const builtOn = new Set(unapplied.flatMap(({ id }) => db.record(id)?.checkout?.includes ?? []).map(({ id }) => id));
  // Settling an apply or undo that is still pending changes the records of its runs.
  const pending = (await pendingEntries(store)).flatMap(({ added, removed }) => [...added, ...removed]);
  const beingApplied = new Set(pending.map(([id]) => id));
  // An attempt's changes are no longer needed once a run that replaced it has completed, or has been discarded.
  const isSuperseded = ({ replacedBy }: RunRecord): boolean => {
    const next = replacedBy && db.record(replacedBy);
    return !!next && (next.state === "completed" || !!next.wasDiscarded || isSuperseded(next));
  };
  const isSpared = (record: RunRecord): boolean => {
    const { id, batch, repairs, parent = repairs, sessionId, detached } = record;
    const parentRun = parent && db.record(parent);
    return (
      needsAttention(record) ||
      (changeStateOf(record) === "unapplied" && !repairs && !isSuperseded(record)) ||
      builtOn.has(id) ||
      beingApplied.has(id) ||
      (!!batch && !abandoned.includes(batch) && db.get<BatchRecord>(["batch", batch])?.isFinished === false) ||
      (!!sessionId && sessionId === automatic?.sessionId) ||
      (!!(automatic ?? detached) && isUnreported(store.folders.root, id)) ||
      (!!parentRun && isSpared(parentRun))
    );
  };
  return isSpared;
}

/** Removes unnamed batches that have no live owner, since they can never be resumed, and returns their IDs. */
async function abandonedBatches(store: RunStore, dryRun: boolean): Promise<string[]> {
  const db = await store.open();
  const abandoned: string[] = [];
  for (const id of db.batchIds()) {
    const batch = db.get<BatchRecord>(["batch", id]);
    if (!batch?.isUnnamed || (batch.owner && !(await isDead(batch.owner)))) continue;
    abandoned.push(id);
    if (dryRun) continue;
    await new StoredBatch(db, store.folders, id).close(undefined);
  }
  return abandoned;
}
