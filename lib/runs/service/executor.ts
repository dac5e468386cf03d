import type { EventEmitter } from "node:events";
import type { Plan, WorktreePlan } from "../../config/plan.ts";
import type { WorkerKind } from "../../domain/options.ts";
import type { Services } from "../../domain/parent.ts";
import { type RunDetail, type RunEvents, statusOf } from "../../domain/views.ts";
import { learnKeys } from "../../pi/learn-keys.ts";
import { hasShutDown, ignore, messageOf, SubagentError } from "../../shared/errors.ts";
import { maskAll } from "../../shared/text/secrets.ts";
import { Pool } from "../../system/pool/pool.ts";
import type { RpcServer } from "../../system/rpc/server.ts";
import { WorktreePool } from "../../worktrees/pool.ts";
import { supervise } from "../attempt/supervise.ts";
import { Subscribers } from "../remote/subscribers.ts";
import { Run } from "../run.ts";
import type { TestWorktree } from "../verify/test-worktree.ts";
import type { RunDependencies } from "./dependencies.ts";

export interface Live {
  run: Run;
  /** Resolves when the outcome is stored, the commands have ended and the slot is free. It never rejects. */
  finished: Promise<RunDetail | undefined>;
  /** Present for a detached run. */
  subscribers: Subscribers | undefined;
}

export type OpenWorktree = Pick<TestWorktree, "run" | "replaceFile" | "close" | "doubts">;

/** The runs that a manager is executing itself, and their workers. */
export class Executor {
  readonly #live: Map<string, Live>;
  readonly #pools = new Map<WorkerKind, Pool>();
  readonly #dependencies: RunDependencies;
  readonly #events: EventEmitter<RunEvents>;
  readonly #server: RpcServer;
  readonly #testWorktrees = new Set<TestWorktree>();
  #isClosed = false;

  constructor(
    dependencies: Omit<RunDependencies, "pool" | "worktrees">,
    live: Map<string, Live>,
    events: EventEmitter<RunEvents>,
    server: RpcServer,
  ) {
    const worktrees = new WorktreePool(dependencies.installation.storageDir, dependencies.store.owner);
    this.#dependencies = { ...dependencies, worktrees, pool: (kind) => this.pool(kind) };
    this.#live = live;
    this.#events = events;
    this.#server = server;
  }

  /** The run is live at once, and this resolves when its record is committed. */
  async start(plan: Plan, services: Services): Promise<Run> {
    const { store, installation } = this.#dependencies;
    const subscribers = plan.options.isDetached ? new Subscribers((id) => this.#live.get(id)?.run) : undefined;
    const parentRun = plan.parentRun && this.running(plan.parentRun.id);
    const context = { ...installation, owner: store.owner, parentRun };
    const run = new Run(plan, subscribers?.wrapServices(services) ?? services, context);
    const used = [plan.session, ...plan.fallbacks].map(({ model }) => model);
    const stored = learnKeys(installation, services.models, used).then(() => {
      run.maskDescription();
      return plan.from?.record.id
        ? store.reopen(run.record, plan.transcript)
        : store.create(run.record, maskAll(plan.request), plan.transcript);
    });
    const listening = this.#server
      .open()
      .catch((error) => run.warn(`Other processes cannot control it: ${messageOf(error)}.`));
    // The parent run's record names its child before the child can spend anything.
    const saveParent = async (): Promise<unknown> =>
      parentRun && !parentRun.ending.isDecided && store.save({ record: parentRun.record });
    const created = Promise.all([stored, listening, stored.then(saveParent, ignore).catch(ignore)]);
    const finished = created.then(() => this.#supervise(run, subscribers)).catch(() => void this.#live.delete(run.id));
    this.#live.set(run.id, { run, finished, subscribers });
    parentRun?.addChildRun(run, finished);
    await created.catch((error) => {
      parentRun?.setDue(run.id, false);
      throw error;
    });
    return run;
  }

  async openWorktree(plan: WorktreePlan, services: Services, signal: AbortSignal): Promise<OpenWorktree> {
    const { TestWorktree } = await import("../verify/test-worktree.ts");
    if (this.#isClosed) throw hasShutDown();
    const worktree = new TestWorktree(plan, this.#dependencies, signal);
    this.#testWorktrees.add(worktree);
    const close = async (): Promise<void> => {
      await worktree.close();
      this.#testWorktrees.delete(worktree);
    };
    try {
      await learnKeys(this.#dependencies.installation, services.models, []);
      await worktree.prepare(services);
    } catch (error) {
      await close();
      throw error;
    }
    return {
      doubts: worktree.doubts,
      run: (command) => worktree.run(command),
      replaceFile: (path, text) => worktree.replaceFile(path, text),
      close,
    };
  }

  /** Finds the run that is making a request, such as for a child run. Throws if that run has ended. */
  running(id: string): Run {
    const run = this.#live.get(id)?.run;
    if (!run || run.ending.isDecided) throw new SubagentError("CANCELLED", "The run that asked has ended.");
    return run;
  }

  pool(kind: WorkerKind): Pool {
    const pool = this.#pools.get(kind) ?? new Pool(kind, this.#dependencies.installation.workerModules);
    this.#pools.set(kind, pool);
    return pool;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#testWorktrees].map((worktree) => worktree.close()));
    await Promise.all([...this.#pools.values(), this.#dependencies.worktrees].map((pool) => pool.close()));
  }

  /** Supervises a stored run until it settles, and emits its events. */
  async #supervise(run: Run, subscribers: Subscribers | undefined): Promise<RunDetail> {
    const { request, settings } = run.plan;
    const events = this.#events;
    const supervised = supervise(run, this.#dependencies);
    run.on("progress", () => {
      subscribers?.publish(() => statusOf(run.record));
      if (events.listenerCount("progress") > 0) events.emit("progress", statusOf(run.record), { request });
    });
    events.emit("launched", statusOf(run.record), { request, showsInWidget: settings.backgroundWidget });
    const detail = await supervised;
    this.#live.delete(run.id);
    const { followUpChars } = settings;
    events.emit("settled", detail, { request, spending: run.ledger.spending, followUpChars });
    return detail;
  }
}
