import type { Plan } from "../config/plan.ts";
import type { WorkerKind } from "../domain/options.ts";
import type { Services } from "../domain/parent.ts";
import type { RunRecord } from "../domain/record.ts";
import { type RunDetail, statusOf } from "../domain/views.ts";
import { Pool } from "../pool/pool.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { Turnstile } from "../shared/semaphore.ts";
import { WorktreePool } from "../worktrees/pool.ts";
import type { RunDependencies } from "./dependencies.ts";
import { type RunEmitter, tell } from "./events.ts";
import { Run } from "./run.ts";
import { Subscribers } from "./subscribers.ts";
import { supervise } from "./supervise.ts";

const MOST_ALONE = 8;

export interface Live {
  run: Run;
  /** Resolves when the outcome is stored, the commands have ended and the slot is free. It never rejects. */
  finished: Promise<RunDetail | undefined>;
  /** Present for a detached run. */
  subscribers: Subscribers | undefined;
}

/** The runs that a manager is executing itself, and their workers. */
export class Executor {
  readonly live = new Map<string, Live>();
  readonly #pools = new Map<WorkerKind, Pool>();
  readonly #dependencies: RunDependencies;
  readonly #events: RunEmitter;
  readonly #listen: () => Promise<unknown>;

  /** `listen` lets other processes reach the runs. */
  constructor(
    dependencies: Omit<RunDependencies, "pool" | "worktrees" | "alone">,
    events: RunEmitter,
    listen: () => Promise<unknown>,
  ) {
    const alone: Turnstile = new Turnstile(() => alone.inside < MOST_ALONE);
    const worktrees = new WorktreePool(dependencies.installation.storageDir, dependencies.store.owner);
    this.#dependencies = { ...dependencies, alone, worktrees, pool: (kind) => this.pool(kind) };
    this.#events = events;
    this.#listen = listen;
  }

  /** The run is live at once, and this resolves when its record is committed. `earlier` is one that it takes up. */
  async start(plan: Plan, services: Services, earlier: RunRecord | undefined): Promise<Run> {
    const { store, installation } = this.#dependencies;
    const subscribers = plan.origin.detach ? new Subscribers() : undefined;
    const parentRun = plan.parentRun && this.running(plan.parentRun.id);
    const context = { ...installation, owner: store.owner, earlier, parentRun };
    const run = new Run(plan, subscribers?.serve(services) ?? services, context);
    const stored = earlier
      ? store.reopen(run.record, plan.transcript)
      : store.create(run.record, plan.request, plan.transcript);
    const listening = this.#listen().catch((error) =>
      run.warn(`Other processes cannot control it: ${messageOf(error)}.`),
    );
    const created = Promise.all([stored, listening]);
    const finished = created.then(() => this.#see(run, subscribers)).catch(() => void this.live.delete(run.id));
    this.live.set(run.id, { run, finished, subscribers });
    parentRun?.trackChildRun(finished);
    await created;
    return run;
  }

  /** For a run that asks for something itself. */
  running(id: string): Run {
    const run = this.live.get(id)?.run;
    if (!run || run.ending.isDecided) throw new SubagentError("CANCELLED", "The run that asked has ended.");
    return run;
  }

  pool(kind: WorkerKind): Pool {
    const pool = this.#pools.get(kind) ?? new Pool(kind, this.#dependencies.installation.workerModules);
    this.#pools.set(kind, pool);
    return pool;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#pools.values(), this.#dependencies.worktrees].map((pool) => pool.close()));
  }

  /** Takes a committed run to its end, and tells the listeners as it goes. */
  async #see(run: Run, subscribers: Subscribers | undefined): Promise<RunDetail> {
    const { request, settings } = run.plan;
    const events = this.#events;
    run.on("progress", () => subscribers?.show(() => statusOf(run.record)));
    const supervised = supervise(run, this.#dependencies);
    run.on(
      "progress",
      () => events.listenerCount("progress") && events.emit("progress", statusOf(run.record), { request }),
    );
    tell(() => events.emit("launched", statusOf(run.record), { request, showsInWidget: settings.backgroundWidget }));
    const detail = await supervised;
    this.live.delete(run.id);
    const { followUpChars } = settings;
    tell(() => events.emit("settled", detail, { request, spending: run.ledger.spending, followUpChars }));
    return detail;
  }
}
