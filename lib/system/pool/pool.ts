import { availableParallelism } from "node:os";
import type { WorkerKind } from "../../domain/options.ts";
import { after, onAbort } from "../../shared/async.ts";
import { Ended, endings } from "../../shared/endings.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import type { WorkerHost } from "./host.ts";
import { startProcessHost } from "./process-host.ts";
import { threadHosts } from "./thread-host.ts";
import { Worker } from "./worker.ts";

interface Demand {
  /** How many runs may be in the worker at once. */
  runsPerWorker: number;
  memoryLimitMb: number;
  idleWorkerMs: number;
}

export interface Lease {
  readonly worker: Worker;
  /** A worker that is not reusable takes no new run, and retires when its last one has left. */
  release(reusable: boolean): Promise<void>;
}

interface LeaseRequest {
  demand: Demand;
  grant(lease: Lease): void;
  refuse(error: Error): void;
}

interface Member {
  worker: Worker;
  state: "booting" | "ready" | "draining";
  runs: number;
  capacity: number;
  /** Cancels whichever monitor is active on the worker: the idle timer or the memory limit. */
  unwatch?: () => void;
}

/** A worker that uses more than this is retired, since the memory would count against its next run's limit. */
const RETIRE_ABOVE_MB = 192;

/** A boot can fail because another thread's run killed the process. This many in a row count as a real failure. */
const MOST_LOST_BOOTS = 3;

/** The most workers to boot in advance. The tools run at most 16 at once, and a wider batch may not be repeated. */
const MOST_PREWARMED = 16;

/** A pool of booted workers of one kind. A waiting run gets the first one that finishes booting or is released. */
export class Pool {
  readonly #piModules: string[];
  readonly #startHost: () => WorkerHost;
  readonly #members = new Set<Member>();
  readonly #waiters = new Set<LeaseRequest>();
  readonly #retiring = new Set<Promise<void>>();
  #booting = 0;
  #lostBoots = 0;
  /** How many workers the runs that are about to be launched will fill. */
  #expected = 0;
  /** The peak demand: the most workers that were busy or awaited at once, which can exceed the number booted. */
  #peakDemand = 0;
  #idleWorkerMs = 0;
  #closed = false;

  constructor(kind: WorkerKind, piModules: string[]) {
    this.#piModules = piModules;
    this.#startHost = kind === "thread" ? threadHosts(piModules) : startProcessHost;
  }

  /** The number of workers in the pool, ready or not. */
  get size(): number {
    return this.#members.size;
  }

  /** Boots workers for runs that are about to be launched. */
  expect(runs: number, { runsPerWorker, idleWorkerMs }: Omit<Demand, "memoryLimitMb">): void {
    this.#expected = runs / runsPerWorker;
    this.#idleWorkerMs = idleWorkerMs;
    this.#schedule();
  }

  /** Resolves to undefined if the signal aborts first. */
  acquire(demand: Demand, signal: AbortSignal): Promise<Lease | undefined> {
    if (signal.aborted) return Promise.resolve(undefined);
    const { promise, resolve, reject } = Promise.withResolvers<Lease | undefined>();
    const waiter: LeaseRequest = { demand, grant: resolve, refuse: reject };
    const forget = onAbort(signal, () => {
      if (this.#waiters.delete(waiter)) resolve(undefined);
    });
    this.#waiters.add(waiter);
    this.expect(Math.max(0, this.#expected * demand.runsPerWorker - 1), demand);
    return promise.finally(forget);
  }

  /** Call it when every lease has been released. */
  async close(): Promise<void> {
    this.#closed = true;
    for (const member of this.#members) this.#retire(member);
    await Promise.all(this.#retiring);
  }

  #schedule(): void {
    if (this.#closed) return;
    const awaited = this.#placeWaiters();
    this.#bootFor(awaited);
    this.#prewarm(wholeWorkers(awaited));
  }

  /** Gives a worker to each waiting run that one has room for. Returns how many workers the other runs would fill. */
  #placeWaiters(): number {
    let awaited = 0;
    const unplaceable = new Set<number>();
    for (const waiter of this.#waiters) {
      const { runsPerWorker } = waiter.demand;
      const member = unplaceable.has(runsPerWorker) ? undefined : this.#roomFor(runsPerWorker);
      if (member) {
        this.#grant(member, waiter);
      } else {
        unplaceable.add(runsPerWorker);
        awaited += 1 / runsPerWorker;
      }
    }
    return awaited;
  }

  /** Boots workers for the runs that are waiting, and for those that are expected. */
  #bootFor(awaited: number): void {
    const ready = [...this.#members].filter(({ state }) => state === "ready");
    const idle = ready.filter(({ runs }) => runs === 0).length;
    const spare = ready.reduce((sum, { runs, capacity }) => sum + (runs > 0 ? 1 - runs / capacity : 0), 0);
    const needed = awaited + Math.max(0, this.#expected - spare);
    // Booting is CPU-bound, so more boots at once than cores would delay the first runs without helping the last.
    const wanted = Math.min(wholeWorkers(needed) - idle, availableParallelism());
    for (let missing = wanted - this.#booting; missing > 0; missing--) void this.#boot();
  }

  /** Boots workers up to the peak demand, ready for the next burst: one at a time, and only while the pool is idle. */
  #prewarm(awaited: number): void {
    const busy = [...this.#members].filter(({ runs }) => runs > 0).length;
    this.#peakDemand = Math.min(MOST_PREWARMED, Math.max(this.#peakDemand, busy + awaited));
    const isQuiet = busy + this.#waiters.size + this.#booting === 0;
    if (isQuiet && this.#members.size < this.#peakDemand) void this.#boot();
  }

  /** Prefers a worker that is already shared, then the oldest, whose code is the most optimised. */
  #roomFor(runsPerWorker: number): Member | undefined {
    const ready = [...this.#members].filter(
      ({ state, worker }) => state === "ready" && !worker.died.aborted && !worker.isStalled,
    );
    const shared = ready.find(({ runs, capacity }) => runs > 0 && capacity === runsPerWorker && runs < capacity);
    return shared ?? ready.find(({ runs }) => runs === 0);
  }

  #grant(member: Member, waiter: LeaseRequest): void {
    this.#waiters.delete(waiter);
    member.runs++;
    if (member.runs === 1) {
      member.capacity = waiter.demand.runsPerWorker;
      member.unwatch?.();
      member.unwatch = member.worker.watch({ limitMb: waiter.demand.memoryLimitMb, isShared: member.capacity > 1 });
    }
    waiter.grant({ worker: member.worker, release: (reusable) => this.#release(member, reusable) });
  }

  async #release(member: Member, reusable: boolean): Promise<void> {
    member.runs--;
    const isTooLarge = member.runs === 0 && member.worker.usedMb > RETIRE_ABOVE_MB;
    if (!reusable || member.worker.died.aborted || isTooLarge) member.state = "draining";
    if (member.runs === 0 && member.state === "draining") return this.#retire(member);
    if (member.runs === 0) this.#markIdle(member);
    this.#schedule();
  }

  async #boot(): Promise<void> {
    this.#booting++;
    let cause: string | undefined;
    try {
      const member: Member = { worker: new Worker(this.#startHost()), state: "booting", runs: 0, capacity: 1 };
      const { died } = member.worker;
      this.#members.add(member);
      onAbort(died, () => {
        if (member.runs === 0) void this.#retire(member);
      });
      await member.worker.boot(this.#piModules);
      this.#lostBoots = died.aborted ? this.#lostBoots + 1 : 0;
      const isWorthRepeating = member.worker.loss?.unit !== member.worker && this.#lostBoots < MOST_LOST_BOOTS;
      if (!died.aborted) this.#bootSucceeded(member);
      else if (!isWorthRepeating) cause = died.reason;
    } catch (error) {
      cause = `could not be created (${messageOf(error)})`;
    } finally {
      this.#booting--;
    }
    if (cause) this.#bootFailed(cause);
    this.#schedule();
  }

  #bootSucceeded(member: Member): void {
    this.#markIdle(member);
    // Warming up only saves time, so its failure costs nothing more.
    if (this.#waiters.size === 0) member.worker.remote.warmUp().catch(ignore);
  }

  /** Fails one waiting run's attempt for each failed boot, so that booting is not retried for ever. */
  #bootFailed(cause: string): void {
    this.#forgetDemand();
    const [waiter] = this.#waiters;
    if (!waiter) return;
    this.#waiters.delete(waiter);
    waiter.refuse(new Ended(endings.neverBooted(cause)));
  }

  /** No more workers are booted in advance, until runs ask for them again. */
  #forgetDemand(): void {
    this.#expected = 0;
    this.#peakDemand = 0;
  }

  #markIdle(member: Member): void {
    member.state = "ready";
    member.unwatch?.();
    member.unwatch = after(this.#idleWorkerMs, () => {
      this.#forgetDemand();
      void this.#retire(member);
    });
  }

  async #retire(member: Member): Promise<void> {
    if (!this.#members.delete(member)) return;
    // Lower the peak, so that the worker is not replaced until a run needs one.
    this.#peakDemand = Math.max(0, this.#peakDemand - 1);
    member.unwatch?.();
    const retirement = member.worker.retire();
    this.#retiring.add(retirement);
    await retirement;
    this.#retiring.delete(retirement);
  }
}

/** Rounds fractions of workers up, allowing for floating-point error in their sum. */
function wholeWorkers(shares: number): number {
  return Math.ceil(shares - 1e-9);
}
