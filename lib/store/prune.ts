// Pruning first finds the runs that the rule makes due, and then spares each that `Needs` has a reason to keep.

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
const CHECKS_BETWEEN_YIELDS = 32;

interface PruneOptions {
  dryRun?: boolean;
  cwd?: string;
  /** Present when the `retention` setting prunes. That spares the runs of this conversation, and any unreported run. */
  automatic?: { sessionId: string | undefined };
}

interface Pruned {
  removed: string[];
  /** Runs that the rule would remove, but which still hold something that the user needs. */
  spared: string[];
}

/** Removes settled runs that are too old, or beyond the newest few. With a `cwd`, it sees only the runs from there. */
export async function prune(
  store: RunStore,
  retention: Retention,
  { dryRun = false, cwd, automatic }: PruneOptions = {},
): Promise<Pruned> {
  if (!dryRun) await settleAbandoned(store);
  const abandoned = await abandonedBatches(await store.open());
  if (!dryRun) for (const id of abandoned) await (await batchIn(store, id)).close(undefined);

  const all = await store.list();
  const due = dueUnder(retention, cwd ? all.filter((run) => run.cwd === cwd) : all);
  const needs = await Needs.read(store, { all, abandoned, automatic });
  const unneeded = new Set<string>();
  for (const [at, { id }] of due.entries()) {
    if (at % CHECKS_BETWEEN_YIELDS === 0) await nextTurn();
    const record = (await store.open()).record(id);
    if (record && !needs.isNeeded(record)) unneeded.add(id);
  }
  const removed = withoutNeededLinks(unneeded, all, await store.open());
  if (!dryRun)
    await removeRuns(
      store,
      due.filter(({ id }) => removed.has(id)),
    );
  return { removed: [...removed], spared: due.map(({ id }) => id).filter((id) => !removed.has(id)) };
}

/** The settled runs that the rule would remove, newest first. `runs` are oldest first. */
function dueUnder({ olderThanDays, maxTerminalRuns }: Retention, runs: RunSummary[]): RunSummary[] {
  const oldestKept = olderThanDays === undefined ? 0 : Date.now() - olderThanDays * DAY_MS;
  const settled = runs.filter(({ state }) => state !== "running").reverse();
  return settled.filter(({ startedAt, finishedAt = startedAt }, newerRuns) => {
    const isTooOld = finishedAt < oldestKept;
    const isOneTooMany = maxTerminalRuns !== undefined && newerRuns >= maxTerminalRuns;
    return isTooOld || isOneTooMany;
  });
}

async function removeRuns(store: RunStore, runs: RunSummary[]): Promise<void> {
  const ids = new Set(runs.map(({ id }) => id));
  // Without the mark, a batch's command would treat the missing results as unfinished, and pay again.
  for (const id of new Set(runs.flatMap(({ batch }) => batch || []))) await (await batchIn(store, id)).markPruned(ids);
  await pLimit(REMOVALS_AT_ONCE).map(ids, async (id) => {
    const record = (await store.open()).record(id);
    // A batch may have taken the run up again meanwhile.
    if (!record || needsAttention(record)) return;
    // Its repository may be gone or read-only. That leaves only spare refs, which is no reason to keep the run.
    await deleteSavedWork(record).catch(ignore);
    await store.remove(record);
  });
  await ApplyLog.releaseUnused(store);
}

interface Circumstances {
  all: RunSummary[];
  /** The batches that can never be resumed. */
  abandoned: string[];
  automatic: PruneOptions["automatic"];
}

/** The reasons to keep a run that is due. */
class Needs {
  readonly #db: Database;
  readonly #storageDir: string;
  readonly #circumstances: Circumstances;
  /** Applying a run needs to know which of the runs that it builds on have been applied. */
  readonly #builtOn: Set<string>;
  /** Settling an apply or undo that is still pending changes the records of its runs. */
  readonly #beingApplied = new Set<string>();

  static async read(store: RunStore, circumstances: Circumstances): Promise<Needs> {
    const needs = new Needs(await store.open(), store.folders.root, circumstances);
    for (const { added, removed } of await pendingEntries(store))
      for (const [id] of [...added, ...removed]) needs.#beingApplied.add(id);
    return needs;
  }

  private constructor(db: Database, storageDir: string, circumstances: Circumstances) {
    this.#db = db;
    this.#storageDir = storageDir;
    this.#circumstances = circumstances;
    const toApply = circumstances.all.filter(({ state, unapplied }) => state === "running" || unapplied !== undefined);
    this.#builtOn = new Set(toApply.flatMap(({ id }) => db.record(id)?.checkout?.includes ?? []).map(({ id }) => id));
  }

  isNeeded(record: RunRecord): boolean {
    return (
      needsAttention(record) ||
      this.#hasUnappliedChanges(record) ||
      this.#builtOn.has(record.id) ||
      this.#beingApplied.has(record.id) ||
      this.#isInUnfinishedBatch(record) ||
      this.#isInCurrentConversation(record) ||
      this.#awaitsReport(record) ||
      this.#servesNeededRun(record)
    );
  }

  /** A repair's changes do not count, since they are applied only with those of the run that it repairs. */
  #hasUnappliedChanges(record: RunRecord): boolean {
    return changeStateOf(record) === "unapplied" && !record.repairs && !this.#isSuperseded(record);
  }

  /** An attempt's changes are no longer needed once a run that replaced it has completed, or has been discarded. */
  #isSuperseded({ replacedBy }: RunRecord): boolean {
    const next = replacedBy && this.#db.record(replacedBy);
    if (!next) return false;
    return next.state === "completed" || !!next.wasDiscarded || this.#isSuperseded(next);
  }

  /** Resuming the batch reads its runs' results. */
  #isInUnfinishedBatch({ batch }: RunRecord): boolean {
    if (!batch || this.#circumstances.abandoned.includes(batch)) return false;
    return this.#db.get<BatchRecord>(["batch", batch])?.isFinished === false;
  }

  /** The model may still inspect or retry it. */
  #isInCurrentConversation({ sessionId }: RunRecord): boolean {
    return !!sessionId && sessionId === this.#circumstances.automatic?.sessionId;
  }

  /** Its conversation has not been told the outcome. A user who prunes by hand overrides that, unless it was detached. */
  #awaitsReport({ id, detached }: RunRecord): boolean {
    return !!(this.#circumstances.automatic || detached) && isUnreported(this.#storageDir, id);
  }

  /** A child run stays with its parent run, and a repair with the run that it repairs. */
  #servesNeededRun({ parent, repairs }: RunRecord): boolean {
    const id = parent ?? repairs;
    const served = id && this.#db.record(id);
    return !!served && this.isNeeded(served);
  }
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

/** An unnamed batch with no live owner can never be resumed. */
async function abandonedBatches(db: Database): Promise<string[]> {
  const abandoned: string[] = [];
  for (const id of db.batchIds()) {
    const batch = db.get<BatchRecord>(["batch", id]);
    if (!batch?.isUnnamed) continue;
    if (!batch.owner || (await isDead(batch.owner))) abandoned.push(id);
  }
  return abandoned;
}

async function batchIn(store: RunStore, id: string): Promise<StoredBatch> {
  return new StoredBatch(await store.open(), store.folders, id);
}
