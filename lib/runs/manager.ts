import { EventEmitter } from "node:events";
import { endings } from "../../protocol/endings.ts";
import { hasShutDown, ignore, SubagentError } from "../../protocol/errors.ts";
import { Turnstile } from "../../protocol/turnstile.ts";
import { Archive } from "../archive/archive.ts";
import { prune } from "../archive/prune.ts";
import type { Installation } from "../launch/installation.ts";
import type { Origin, Plan } from "../launch/plan.ts";
import { planRun } from "../launch/plan.ts";
import type { Settings } from "../launch/settings.ts";
import { loadSettings } from "../launch/settings.ts";
import { Pool } from "../pool/pool.ts";
import { belongsElsewhere } from "../processes/owners.ts";
import type { WorkerKind } from "../shapes/options.ts";
import type { Parent } from "../shapes/parent.ts";
import type { RunStatus, RunSummary } from "../shapes/record.ts";
import type { ContinueRequest, RunRequest } from "../shapes/request.ts";
import type { DescribedRun, RunDetail, RunEvents } from "../shapes/views.ts";
import { detailOf, statusOf, summaryOf } from "../shapes/views.ts";
import type { StoredRun } from "../store/format.ts";
import { parentAt, retryOf, sequelOf } from "./relaunch.ts";
import { notRunning, Run } from "./run.ts";
import { supervise } from "./supervise.ts";

const MOST_ALONE = 8;

type Site = Pick<Parent, "cwd" | "trusted">;

/** Launches and controls runs. Its face is data: requests and IDs go in, and views and events come out. */
export class Manager extends EventEmitter<RunEvents> {
  readonly installation: Installation;
  readonly archive: Archive;
  /** `finished` resolves when the outcome is stored, the commands have ended and the slot is free. It never rejects. */
  readonly #live = new Map<string, { run: Run; finished: Promise<RunDetail | undefined> }>();
  readonly #pools = new Map<WorkerKind, Pool>();
  readonly #alone: Turnstile = new Turnstile(() => this.#alone.inside < MOST_ALONE);
  readonly #unfinished = new Set<() => Promise<unknown>>();
  #stopping = new AbortController();
  #hasPruned = false;
  #disposal: Promise<void> | undefined;

  constructor(installation: Installation) {
    super();
    this.installation = installation;
    this.archive = new Archive(installation.storageDir);
    this.setMaxListeners(0);
  }

  get liveIds(): string[] {
    return [...this.#live.keys()];
  }

  /** Aborts at the next `stopAll`, so that batches launch nothing more. */
  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  get isDisposed(): boolean {
    return this.#disposal !== undefined;
  }

  settingsAt({ cwd, trusted }: Site): Settings {
    return loadSettings({ agentDir: this.installation.agentDir, cwd, trusted });
  }

  /** Boots workers and opens the store, for runs that are about to be launched. A batch has limits of its own. */
  warm(runs: number, site: Site, batch?: { runsPerWorker: number }): void {
    if (this.#disposal) return;
    const settings = this.settingsAt(site);
    const room = batch ? runs : settings.concurrency - this.#slotsTaken();
    this.#pool(settings.worker).expect(Math.max(0, Math.min(runs, room)), { ...settings, ...batch });
    this.archive.open().catch(ignore);
  }

  /** Resolves once the run's record is committed, without waiting for a worker. */
  async launch(request: RunRequest, parent: Parent, origin: Origin = {}): Promise<RunStatus> {
    const plan = await planRun(request, parent, this.installation, origin);
    const earlier = origin.batch?.resumes ? await this.archive.findReleased(origin.batch.runId) : undefined;
    if (this.#disposal) throw hasShutDown();
    const { concurrency } = plan.settings;
    if (!origin.batch && this.#slotsTaken() >= concurrency) {
      const reason = `${concurrency} subagents are running, which is the concurrency limit, and there is no queue.`;
      throw new SubagentError("AGENT_FAILED", `${reason} Try again when one has settled.`);
    }
    const run = new Run(plan, parent, this.archive.owner, this.installation.storageDir, earlier);
    const created = earlier
      ? this.archive.reopen(run.record, plan.transcript)
      : this.archive.create(run.record, request, plan.transcript);
    const finished = created.then(() => this.#see(run)).catch(() => void this.#live.delete(run.id));
    this.#live.set(run.id, { run, finished });
    await created;
    this.#applyRetention(plan);
    return statusOf(run.record);
  }

  async retry(id: string, parent: Parent, mode?: RunRequest["mode"]): Promise<RunStatus> {
    const stored = await this.#find(id);
    const heir = parentAt(stored.record, parent, this.installation);
    return this.launch(...(await retryOf(stored, mode, heir, this.archive)));
  }

  async continue(request: ContinueRequest, parent: Parent): Promise<RunStatus> {
    const stored = await this.#findFinished(request.id);
    const heir = parentAt(stored.record, parent, this.installation);
    return this.launch(...(await sequelOf(stored, request, heir, this.archive)));
  }

  /** For a run of this manager's. */
  async wait(id: string): Promise<RunDetail> {
    return (await this.#live.get(id)?.finished) ?? this.inspect(id);
  }

  async inspect(id: string): Promise<RunDetail> {
    const { record, value } = await this.#find(id);
    return detailOf(record, value);
  }

  /** The same, with what the tools leave out. */
  async describe(id: string): Promise<DescribedRun> {
    const { record, value, request } = await this.#find(id);
    const plan = this.#live.get(id)?.run.plan;
    const prompt = typeof request?.prompt === "string" ? request.prompt : undefined;
    return {
      ...detailOf(record, value),
      prompt,
      live: plan && { text: record.partial, systemPrompt: plan.session.basePrompt },
    };
  }

  /** Every run in the store, or those of one conversation, oldest first. */
  async list({ sessionId, newest }: { sessionId?: string; newest?: number } = {}): Promise<RunSummary[]> {
    const summaries = await (newest ? this.archive.newest(newest, sessionId) : this.archive.list(sessionId));
    return summaries.map((summary) => summaryOf(this.#live.get(summary.id)?.run.record ?? summary));
  }

  async steer(id: string, message: string): Promise<void> {
    const run = this.#live.get(id)?.run;
    if (!run) throw notRunning(id, (await this.#findSettled(id, "steer")).state);
    run.steer(message);
    await this.archive.save({ record: run.record }).catch(ignore);
  }

  /** A run that is cancelled fails, where one that is stopped does not. */
  async stop(id: string, how: "stopped" | "cancelled" = "stopped"): Promise<RunDetail> {
    const run = this.#live.get(id)?.run;
    run?.ending.offer(endings[how]());
    return run ? this.wait(id) : this.#findSettled(id, "stop");
  }

  async stopAll(): Promise<void> {
    this.#stopping.abort();
    this.#stopping = new AbortController();
    await Promise.allSettled(this.liveIds.map((id) => this.stop(id)));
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

  /** Takes a committed run to its end, and tells the listeners as it goes. */
  async #see(run: Run): Promise<RunDetail> {
    const { request, settings } = run.plan;
    const means = {
      pool: (kind: WorkerKind) => this.#pool(kind),
      archive: this.archive,
      installation: this.installation,
      alone: this.#alone,
    };
    const supervised = supervise(run, means);
    run.on(
      "progress",
      () => this.listenerCount("progress") && this.emit("progress", statusOf(run.record), { request }),
    );
    this.#tell(() =>
      this.emit("launched", statusOf(run.record), { request, showsInWidget: settings.backgroundWidget }),
    );
    const detail = await supervised;
    this.#live.delete(run.id);
    this.#tell(() => this.emit("settled", detail, { request, spending: run.ledger.spending }));
    return detail;
  }

  /** A listener that throws, as one does whose session has gone, must not disturb the run. */
  #tell(emit: () => void): void {
    try {
      emit();
    } catch {}
  }

  /** A live run's record is newer than the store's. */
  async #find(id: string): Promise<StoredRun> {
    const run = this.#live.get(id)?.run;
    return run ? { record: run.record, request: run.plan.request } : this.archive.find(id);
  }

  async #findSettled(id: string, verb: string): Promise<RunDetail> {
    const { record, value, foreignPid } = await this.archive.find(id);
    if (record.state !== "running") return detailOf(record, value);
    throw belongsElsewhere(record, verb, foreignPid);
  }

  async #findFinished(id: string): Promise<StoredRun> {
    const stored = await this.archive.find(id);
    if (!this.#live.has(id) && !stored.record.owner && !stored.foreignPid) return stored;
    throw new SubagentError("AGENT_FAILED", `Run ${id} is still running. Wait for it to settle, or stop it.`);
  }

  #slotsTaken(): number {
    return [...this.#live.values()].filter(({ run }) => !run.record.batch).length;
  }

  /** Once, in the background. It spares this conversation's runs, whose results the model may not have read yet. */
  #applyRetention({ settings: { retention }, sessionId }: Plan): void {
    if (!retention || this.#hasPruned) return;
    this.#hasPruned = true;
    prune(this.archive, retention, { sparedSession: sessionId }).catch(ignore);
  }

  #pool(kind: WorkerKind): Pool {
    const pool = this.#pools.get(kind) ?? new Pool(kind, this.installation.workerModules);
    this.#pools.set(kind, pool);
    return pool;
  }
}
