import { messageOf, SubagentError } from "../../protocol/errors.ts";
import { Turnstile } from "../../protocol/turnstile.ts";
import type { Plan } from "../launch/plan.ts";
import { Pool } from "../pool/pool.ts";
import type { WorkerKind } from "../shapes/options.ts";
import type { Services } from "../shapes/parent.ts";
import type { RunRecord } from "../shapes/record.ts";
import { type RunDetail, statusOf } from "../shapes/views.ts";
import { WorktreePool } from "../worktrees/pool.ts";
import { Attendants } from "./attendants.ts";
import { type RunEmitter, tell } from "./events.ts";
import type { Means } from "./means.ts";
import { Run } from "./run.ts";
import { supervise } from "./supervise.ts";

const MOST_ALONE = 8;

export interface Live {
  run: Run;
  /** Resolves when the outcome is stored, the commands have ended and the slot is free. It never rejects. */
  finished: Promise<RunDetail | undefined>;
  /** Present for a detached run. */
  attendants: Attendants | undefined;
}

/** The runs that a manager is executing itself, and their workers. */
export class Executor {
  readonly live = new Map<string, Live>();
  readonly #pools = new Map<WorkerKind, Pool>();
  readonly #means: Means;
  readonly #events: RunEmitter;
  readonly #listen: () => Promise<unknown>;

  /** `listen` lets other processes reach the runs. */
  constructor(means: Omit<Means, "pool" | "worktrees" | "alone">, events: RunEmitter, listen: () => Promise<unknown>) {
    const alone: Turnstile = new Turnstile(() => alone.inside < MOST_ALONE);
    const worktrees = new WorktreePool(means.installation.storageDir, means.archive.owner);
    this.#means = { ...means, alone, worktrees, pool: (kind) => this.pool(kind) };
    this.#events = events;
    this.#listen = listen;
  }

  /** The run is live at once, and this resolves when its record is committed. `earlier` is one that it takes up. */
  async start(plan: Plan, services: Services, earlier: RunRecord | undefined): Promise<Run> {
    const { archive, installation } = this.#means;
    const attendants = plan.origin.detach ? new Attendants() : undefined;
    const above = plan.above && this.running(plan.above.id);
    const circumstances = { ...installation, owner: archive.owner, earlier, above };
    const run = new Run(plan, attendants?.serve(services) ?? services, circumstances);
    const stored = earlier
      ? archive.reopen(run.record, plan.transcript)
      : archive.create(run.record, plan.request, plan.transcript);
    const listening = this.#listen().catch((error) =>
      run.warn(`Other processes cannot control it: ${messageOf(error)}.`),
    );
    const created = Promise.all([stored, listening]);
    const finished = created.then(() => this.#see(run, attendants)).catch(() => void this.live.delete(run.id));
    this.live.set(run.id, { run, finished, attendants });
    above?.awaitBelow(finished);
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
    const pool = this.#pools.get(kind) ?? new Pool(kind, this.#means.installation.workerModules);
    this.#pools.set(kind, pool);
    return pool;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#pools.values(), this.#means.worktrees].map((pool) => pool.close()));
  }

  /** Takes a committed run to its end, and tells the listeners as it goes. */
  async #see(run: Run, attendants: Attendants | undefined): Promise<RunDetail> {
    const { request, settings } = run.plan;
    const events = this.#events;
    run.on("progress", () => attendants?.show(() => statusOf(run.record)));
    const supervised = supervise(run, this.#means);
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
