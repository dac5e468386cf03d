import { rm, writeFile } from "node:fs/promises";
import type { StartingPoint } from "../../config/plan.ts";
import type { TaskRow } from "../../domain/batch.ts";
import type { Retention } from "../../domain/options.ts";
import type { RunRecord } from "../../domain/record.ts";
import { ApplyLog } from "../../store/applies/apply-log.ts";
import { type Settled, settleAbandoned, settlePending, type Unsettled } from "../../store/applies/settle-apply.ts";
import type { Amendment } from "../../store/database/database.ts";
import type { StoredRun } from "../../store/database/format.ts";
import { type Pruned, type PruneOptions, prune } from "../../store/prune.ts";
import { type Released, releaseOwnerOf } from "../../store/recovery/release.ts";
import type { RunStore } from "../../store/run-store.ts";
import { StoredBatch } from "../../store/stored-batch.ts";
import { belongsElsewhere } from "../../system/processes/owners.ts";
import { resumePoint } from "./earlier-work.ts";

const RELEASE_WAIT_MS = 120_000;

/** Operations on stored runs and batches that are not executing. Code outside `runs/` uses this, not the store. */
export class History {
  readonly snapshotCheckouts: RunStore["snapshotCheckouts"];
  readonly owner: RunStore["owner"];
  readonly #store: RunStore;

  constructor(store: RunStore) {
    this.#store = store;
    this.snapshotCheckouts = store.snapshotCheckouts;
    this.owner = store.owner;
  }

  /** Rejects if a manager still owns the run. */
  findReleased(id: string): Promise<StoredRun> {
    return this.#store.findReleased(id);
  }

  /**
   * The row of the batch's task that this run does, continues, repairs or retries. Undefined outside a batch, and for a
   * run that 0.2.0 started.
   */
  async rowOf(id: string): Promise<TaskRow | undefined> {
    const db = await this.#store.open();
    const row = db.get<TaskRow>(["row", id]);
    if (row) return row;
    const record = db.record(id);
    const earlier = record?.repairs ?? record?.continues ?? record?.retryOf;
    return earlier ? this.rowOf(earlier) : undefined;
  }

  /** Changes some fields of a settled run's record, as it is now. A run that is missing or live is left alone. */
  amend(id: string, change: Amendment["change"]): Promise<void> {
    return this.#store.amend([{ id, change }]);
  }

  amendAll(amendments: Amendment[]): Promise<void> {
    return this.#store.amend(amendments);
  }

  applyLog(root: string): ApplyLog {
    return new ApplyLog(this.#store, root);
  }

  /** Finishes or reverses the applies and undos of processes that have died. */
  settleAbandonedApplies(onMixed?: (message: string) => void): Promise<Unsettled[]> {
    return settleAbandoned(this.#store, onMixed);
  }

  /** The same for one checkout, whose lock the caller holds. */
  settlePending(root: string): Promise<Settled | undefined> {
    return settlePending(this.#store, root);
  }

  /** Returns the point that an interrupted run resumes from, after waiting for its owner to finish cleaning up. */
  async resumePoint(id: string): Promise<StartingPoint> {
    const { record } = await this.#store
      .waitUntilReleased(id, AbortSignal.timeout(RELEASE_WAIT_MS))
      .catch(() => this.#store.find(id));
    if (record.owner) throw belongsElsewhere(record, "stop");
    return resumePoint(record);
  }

  /** Stores a settled run from another machine, replacing any with its ID. `complete` may add files to its folder. */
  async import(
    run: StoredRun,
    transcript: Buffer,
    complete: (folder: string) => Promise<Partial<RunRecord>>,
  ): Promise<RunRecord> {
    const { folders } = this.#store;
    const { id } = run.record;
    const transcriptPath = folders.path(id, "transcript.jsonl");
    await folders.create(id);
    if (transcript.length > 0) await writeFile(transcriptPath, transcript, { mode: 0o600 });
    const record = { ...run.record, transcriptPath, ...(await complete(folders.path(id))) };
    await rm(folders.path(id, "failure.json"), { force: true });
    await this.#store.saveEverywhere({ ...run, record });
    return record;
  }

  remove(record: RunRecord): Promise<void> {
    return this.#store.remove(record);
  }

  prune(retention: Retention, options?: PruneOptions): Promise<Pruned> {
    return prune(this.#store, retention, options);
  }

  release(prefix: string): Promise<Released> {
    return releaseOwnerOf(this.#store, prefix);
  }

  /** Settles the runs and the applies of managers that have died. */
  async recover(): Promise<void> {
    await this.#store.reconcileAll();
    await this.settleAbandonedApplies();
  }

  async openBatch(id: string): Promise<StoredBatch> {
    return new StoredBatch(await this.#store.openRestored(), this.#store.folders, id);
  }

  async findUnfinishedBatch(runIds: string[], out: string | undefined): ReturnType<typeof StoredBatch.findUnfinished> {
    return StoredBatch.findUnfinished(await this.#store.openRestored(), runIds, out);
  }
}
