import { EventEmitter } from "node:events";
import { hasShutDown, ignore, SubagentError } from "../../protocol/errors.ts";
import type { Installation } from "../launch/installation.ts";
import type { Parent } from "../launch/parent.ts";
import { type Origin, type Plan, planRun } from "../launch/plan.ts";
import { continuationOf, parentAt, requestOf, withModelOf } from "../launch/relaunch.ts";
import { loadSettings, type Settings } from "../launch/settings.ts";
import type { WorkerKind } from "../pool/host.ts";
import { Pool } from "../pool/pool.ts";
import { describeOwner, releaseHint } from "../recovery/owner.ts";
import { Archive } from "../store/archive.ts";
import type { StoredRun } from "../store/format.ts";
import { prune } from "../store/prune.ts";
import { newRecord } from "./new-record.ts";
import type { RunSummary } from "./record.ts";
import type { RunRequest } from "./request.ts";
import { notRunning, Run } from "./run.ts";
import { STOPPED } from "./states.ts";
import { supervise } from "./supervise.ts";
import { type DescribedRun, detailOf, type RunDetail, summaryOf } from "./views.ts";

interface ManagerEvents {
  launched: [run: Run];
  /** Fires once for each run, before anything that awaits its `finished` goes on. */
  settled: [run: Run, detail: RunDetail];
}

/** Launches and controls runs. It knows nothing of Pi's extension API, so every front end shares it. */
export class Manager extends EventEmitter<ManagerEvents> {
  readonly pi: Installation;
  readonly archive: Archive;
  readonly #live = new Map<string, Run>();
  /** Runs that hold a slot while their record commits. */
  readonly #launching = new Set<Run>();
  readonly #pools = new Map<WorkerKind, Pool>();
  readonly #unfinished = new Set<() => Promise<unknown>>();
  #stopping = new AbortController();
  #hasPruned = false;
  #disposal: Promise<void> | undefined;

  constructor(pi: Installation) {
    super();
    this.pi = pi;
    this.archive = new Archive(pi.storageDir);
  }

  /** In the order of their launch, which is not always that of their commits. */
  get live(): Run[] {
    return [...this.#live.values()].sort((a, b) => a.record.sequence - b.record.sequence);
  }

  /** Aborts at the next `stopAll`, so that batches launch nothing more. */
  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  get isDisposed(): boolean {
    return this.#disposal !== undefined;
  }

  liveRun(id: string): Run | undefined {
    return this.#live.get(id);
  }

  settingsAt({ cwd, trusted }: Pick<Parent, "cwd" | "trusted">): Settings {
    return loadSettings({ agentDir: this.pi.agentDir, cwd, trusted });
  }

  /** Boots workers and opens the store, for runs that are about to be launched. */
  warm(workers: number, place: Pick<Parent, "cwd" | "trusted">): void {
    if (this.#disposal) return;
    const { worker, concurrency, idleWorkerMs } = this.settingsAt(place);
    this.#pool(worker).expect(Math.max(0, Math.min(workers, concurrency - this.#slotsTaken())), idleWorkerMs);
    this.archive.open().catch(ignore);
  }

  /** Resolves once the run's record is committed, without waiting for a worker. */
  async launch(request: RunRequest, parent: Parent, origin: Origin = {}): Promise<Run> {
    const plan = await planRun(request, parent, this.pi, origin);
    if (this.#disposal) throw hasShutDown();
    const { concurrency, worker } = plan.settings;
    if (!origin.batch && this.#slotsTaken() >= concurrency) {
      const reason = `${concurrency} subagents are running, which is the concurrency limit, and there is no queue.`;
      throw new SubagentError("AGENT_FAILED", `${reason} Try again when one has settled.`);
    }

    const run = new Run(newRecord(plan, this.archive.owner), plan);
    this.#launching.add(run);
    try {
      await this.archive.create(run.record, plan);
    } catch (error) {
      run.finish(detailOf(run.record, undefined));
      throw error;
    } finally {
      this.#launching.delete(run);
    }
    this.#live.set(run.id, run);
    void supervise(run, this.#pool(worker), this.archive, this.pi.sdk)
      .then((detail) => {
        this.#live.delete(run.id);
        run.finish(detail);
        this.emit("settled", run, detail);
      })
      .catch(ignore);
    this.emit("launched", run);
    this.#applyRetention(plan);
    return run;
  }

  async inspect(id: string): Promise<RunDetail> {
    const { record, value } = await this.#find(id);
    return detailOf(record, value);
  }

  /** The same, with the prompt, which the tools leave out. */
  async describe(id: string): Promise<DescribedRun> {
    const { record, value, request } = await this.#find(id);
    return { ...detailOf(record, value), prompt: typeof request?.prompt === "string" ? request.prompt : undefined };
  }

  /** Every run in the store, or those of one conversation, oldest first. */
  async list(sessionId?: string): Promise<RunSummary[]> {
    const summaries = await this.archive.list(sessionId);
    return summaries.map((summary) => summaryOf(this.#live.get(summary.id)?.record ?? summary));
  }

  async steer(id: string, message: string): Promise<void> {
    const run = this.#live.get(id);
    if (!run) throw notRunning(id, (await this.#findSettled(id, "steer")).state);
    run.steer(message);
    await this.archive.save({ record: run.record }).catch(ignore);
  }

  async stop(id: string): Promise<RunDetail> {
    const run = this.#live.get(id);
    run?.ending.offer(STOPPED);
    return run?.finished ?? this.#findSettled(id, "stop");
  }

  async stopAll(): Promise<void> {
    this.#stopping.abort();
    this.#stopping = new AbortController();
    const runs = this.#unsettled();
    for (const run of runs) run.ending.offer(STOPPED);
    await Promise.all(runs.map((run) => run.finished));
  }

  /** Launches the stored request again, in the directory where it first ran. */
  async retry(id: string, parent: Parent, mode?: RunRequest["mode"]): Promise<Run> {
    const stored = await this.#find(id);
    const { record } = stored;
    if (record.state !== "failed" && record.state !== "stopped") {
      throw new SubagentError(
        "AGENT_FAILED",
        `Run ${id} is ${record.state}, and only a failed or stopped run can be retried.`,
      );
    }
    // The prompt of a continuation means nothing without the conversation that it followed.
    const continues = record.continues
      ? await continuationOf((await this.archive.find(record.continues)).record, this.archive)
      : undefined;
    return this.launch(requestOf(stored, { mode: mode ?? record.mode }), parentAt(record, parent, this.pi), {
      retryOf: id,
      continues,
    });
  }

  /** Launches a run that has a settled one's conversation, options and saved changes, and then this message. */
  async continue(id: string, message: string, parent: Parent, mode: RunRequest["mode"] = "background"): Promise<Run> {
    const stored = await this.#findFinished(id);
    const heir = withModelOf(stored.record, parentAt(stored.record, parent, this.pi));
    return this.launch(requestOf(stored, { prompt: message, mode }), heir, {
      continues: await continuationOf(stored.record, this.archive),
    });
  }

  /** Applies a settled run's changes to the tree that it was launched from, or throws them away. */
  async resolveChanges(id: string, action: "apply" | "discard"): Promise<RunDetail> {
    const { value } = await this.#findFinished(id);
    const { resolveChanges } = await import("../worktrees/changes.ts");
    if (this.#disposal) throw hasShutDown();
    const resolved = resolveChanges(action, {
      read: async () => (await this.#findFinished(id)).record,
      write: (record) => this.archive.saveEverywhere({ record, value }),
    }).then(() => this.inspect(id));
    return resolved.finally(this.beforeClosing(() => resolved));
  }

  /** Disposal calls this once the runs have stopped, and waits for it. Returns the function that withdraws it. */
  beforeClosing(finish: () => Promise<unknown>): () => void {
    this.#unfinished.add(finish);
    return () => this.#unfinished.delete(finish);
  }

  /** Stops every run, and resolves when the workers have gone and the store is closed. */
  dispose(): Promise<void> {
    this.#disposal ??= (async () => {
      await this.stopAll();
      await Promise.allSettled([...this.#unfinished].map((finish) => finish()));
      await Promise.all([...[...this.#pools.values()].map((pool) => pool.close()), this.archive.dispose()]);
    })();
    return this.#disposal;
  }

  /** A live run's record is newer than the store's. */
  async #find(id: string): Promise<StoredRun> {
    const run = this.#live.get(id);
    return run ? { record: run.record, request: run.plan.request } : this.archive.find(id);
  }

  async #findSettled(id: string, verb: string): Promise<RunDetail> {
    const { record, value, foreignPid } = await this.archive.find(id);
    if (record.state !== "running") return detailOf(record, value);
    const owner = describeOwner(record.owner ?? { pid: foreignPid ?? 0 });
    throw new SubagentError(
      "AGENT_FAILED",
      `Run ${id} belongs to ${owner}, so ${verb} it there.${releaseHint(record.owner, id)}`,
    );
  }

  async #findFinished(id: string): Promise<StoredRun> {
    const stored = await this.archive.find(id);
    if (!this.#live.has(id) && !stored.record.owner && !stored.foreignPid) return stored;
    throw new SubagentError("AGENT_FAILED", `Run ${id} is still running. Wait for it to settle, or stop it.`);
  }

  #unsettled(): Run[] {
    return [...this.#live.values(), ...this.#launching];
  }

  /** A batch has a limit of its own. */
  #slotsTaken(): number {
    return this.#unsettled().filter(({ record }) => !record.batch).length;
  }

  /** Once, in the background. It spares this conversation's runs, whose results the model may not have read yet. */
  #applyRetention({ settings: { retention }, parent: { sessionId } }: Plan): void {
    if (!retention || this.#hasPruned) return;
    this.#hasPruned = true;
    prune(this.archive, retention, {
      spares: (record) => sessionId !== undefined && record.sessionId === sessionId,
    }).catch(ignore);
  }

  #pool(kind: WorkerKind): Pool {
    const pool = this.#pools.get(kind) ?? new Pool(kind, this.pi.workerModules);
    this.#pools.set(kind, pool);
    return pool;
  }
}
