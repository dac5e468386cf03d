import { EventEmitter } from "node:events";
import { changeStateOf } from "../../domain/changes/applied.ts";
import { idsOf, type Lineage, latestOf } from "../../domain/latest.ts";
import { hasWorktree, type RunRecord, type RunSummary } from "../../domain/record.ts";
import {
  type DescribedRun,
  detailOf,
  type RunDetail,
  type RunEvents,
  type RunFilter,
  summaryOf,
} from "../../domain/views.ts";
import { unlessAborted } from "../../shared/async.ts";
import { endings } from "../../shared/endings.ts";
import type { StoredRun } from "../../store/database/format.ts";
import type { RunStore } from "../../store/run-store.ts";
import { actionsOn, notRunning } from "../actions.ts";
import { type Caller, RemoteRuns } from "../remote/remote-runs.ts";
import type { Subscribers } from "../remote/subscribers.ts";
import type { Run } from "../run.ts";

/** A run that is executing in this process. */
interface Live {
  run: Run;
  /** Resolves when the outcome is stored, the commands have ended and the slot is free. It never rejects. */
  finished: Promise<RunDetail | undefined>;
  /** Present for a detached run. */
  subscribers: Subscribers | undefined;
}

/** For a run that another process is executing. The signal ends the wait for that process. */
interface ControlOptions {
  caller?: Caller;
  signal?: AbortSignal;
}

/** What a front end can do with runs by their IDs. */
export type RunsById = Pick<RunAccess, "completeId" | "inspect" | "describe" | "list" | "wait" | "stop">;

/**
 * Reads and controls runs by ID, wherever they are executing. It needs nothing of Pi, so a command that starts no run
 * uses it alone and starts quickly.
 */
export class RunAccess extends EventEmitter<RunEvents> {
  readonly store: RunStore;
  protected readonly remote: RemoteRuns;
  protected readonly live = new Map<string, Live>();

  constructor(store: RunStore) {
    super();
    this.store = store;
    this.remote = new RemoteRuns(store, this);
  }

  /** The runs that are executing in this process. */
  get liveIds(): string[] {
    return [...this.live.keys()];
  }

  /** Resolves when the run has settled and been cleaned up. */
  async wait(id: string, signal?: AbortSignal): Promise<RunDetail> {
    const subscription = this.remote.subscriptions.get(id);
    await (signal && subscription ? unlessAborted(signal, subscription) : subscription);
    const detail = await this.live.get(id)?.finished;
    if (detail) return detail;
    const { record, value } = await this.store.waitUntilReleased(id, signal);
    return detailOf(record, value);
  }

  completeId(prefix: string): Promise<string> {
    return this.live.has(prefix) ? Promise.resolve(prefix) : this.store.completeId(prefix);
  }

  /** Prefers a live run's in-memory record, which is newer than the stored one. */
  async find(id: string): Promise<StoredRun> {
    const run = this.live.get(id)?.run;
    return run ? { record: run.record, request: run.plan.request } : this.store.find(id);
  }

  /** The run and its successors, for `latestOf`. */
  async lineage(id: string): Promise<Lineage> {
    return this.store.lineage((await this.find(id)).record);
  }

  /** The part of `describe` that the `subagents_*` tools return. */
  async inspect(id: string): Promise<RunDetail> {
    const { prompt, live, can, changeState, latest, ...detail } = await this.describe(id);
    return detail;
  }

  /** Everything that a front end shows of a run. If another manager is executing it, that one is asked. */
  async describe(id: string): Promise<DescribedRun> {
    const stored = await this.find(id);
    const { value, request } = stored;
    const record = await withFlags(stored.record);
    const latest = latestOf(await this.store.lineage(record));
    const plan = this.live.get(id)?.run.plan;
    // A run's outcome is stored before its changes are saved. Between the two, its owner still reports it as running.
    const isUnfinished = record.state === "running" || hasWorktree(record);
    const isElsewhere = !plan && isUnfinished && record.owner?.token !== this.store.owner.token;
    const fromOwner = isElsewhere ? await this.remote.describe(record) : undefined;
    if (fromOwner) return fromOwner;
    return {
      ...detailOf(record, value),
      prompt: typeof request?.prompt === "string" ? request.prompt : undefined,
      live: plan && { text: record.partial, systemPrompt: plan.session.basePrompt },
      can: actionsOn(stored, !!plan, latest),
      changeState: changeStateOf(record),
      ...(record.successor && { latest: idsOf(latest) }),
    };
  }

  /** Oldest first. */
  async list(filter?: RunFilter): Promise<RunSummary[]> {
    return (await this.store.list(filter)).map((summary) => {
      const run = this.live.get(summary.id)?.run;
      return run ? summaryOf(run.record) : summary;
    });
  }

  async steer(id: string, message: string, { caller, signal }: ControlOptions = {}): Promise<void> {
    const run = this.live.get(id)?.run;
    if (run) {
      run.steer(message);
      return this.saveProgress(run);
    }
    const { record } = await this.store.find(id);
    if (record.state !== "running") throw notRunning(id, record.state);
    await this.remote.control(record, caller, "steer", (owner) =>
      owner.steer({ id, message }, this.remote.untilClosing(signal)),
    );
  }

  /** With `isCancelled` the run fails with CANCELLED. Otherwise its state becomes "stopped". */
  async stop(
    id: string,
    { isCancelled, caller, signal }: ControlOptions & { isCancelled?: boolean } = {},
  ): Promise<RunDetail> {
    const run = this.live.get(id)?.run;
    if (run) {
      run.ending.offer(isCancelled ? endings.cancelled() : endings.stopped());
      return this.wait(id);
    }
    const { record, value } = await this.store.find(id);
    if (record.state !== "running") return detailOf(record, value);
    await this.remote.control(record, caller, "stop", (owner) => owner.stop({ id }, this.remote.untilClosing(signal)));
    return this.wait(id, signal);
  }

  dispose(): Promise<void> {
    return this.store.dispose();
  }

  /** Stores a live run's record now. */
  protected async saveProgress(run: Run): Promise<void> {
    await this.store.save({ record: run.record }).catch((error) => run.warnOfFailedSave(error));
  }
}

/** An earlier release stored runs without judging them. The rules, which need git, are loaded only for those. */
async function withFlags(record: RunRecord): Promise<RunRecord> {
  if (record.isJudged || !record.changes || record.state === "running") return record;
  return (await import("../../worktrees/flags/judge.ts")).judged(record);
}
