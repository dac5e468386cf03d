import type { EventEmitter } from "node:events";
import { loadSettings } from "../../config/load-settings.ts";
import type { Plan, WorktreePlan } from "../../config/plan.ts";
import type { Settings } from "../../config/settings.ts";
import type { Parent, Services } from "../../domain/parent.ts";
import type { RunStatus } from "../../domain/record.ts";
import type { Launch } from "../../domain/request.ts";
import { type RunDetail, type RunEvents, statusOf } from "../../domain/views.ts";
import type { Installation } from "../../pi/installation.ts";
import { learnKeys } from "../../pi/learn-keys.ts";
import { hasShutDown, ignore, messageOf, SubagentError } from "../../shared/errors.ts";
import { maskAll } from "../../shared/text/secrets.ts";
import { createRun, reopenRun } from "../../store/add-run.ts";
import { prune } from "../../store/prune.ts";
import { RunStore } from "../../store/run-store.ts";
import type { RunService } from "../../system/rpc/methods.ts";
import type { Peer } from "../../system/rpc/peer.ts";
import { RpcServer } from "../../system/rpc/server.ts";
import { supervise } from "../attempt/supervise.ts";
import { startDetached } from "../remote/detached.ts";
import type { RemoteRuns } from "../remote/remote-runs.ts";
import { Subscribers } from "../remote/subscribers.ts";
import { Run, type RunDependencies } from "../run.ts";
import { Delegation } from "./delegation.ts";
import { fromNewestRun, type PlannedLaunch, planLaunch } from "./plan-launch.ts";
import { Pools } from "./pools.ts";
import { RunAccess } from "./run-access.ts";
import { type OpenWorktree, TestWorktrees } from "./test-worktrees.ts";

type Project = Pick<Parent, "cwd" | "trusted" | "approved">;

/**
 * The run service of one process. Front ends call it directly, and other processes call it over its socket. Either way
 * they name runs by ID and get plain data back, wherever a run is executing.
 */
export class Manager extends RunAccess {
  readonly installation: Installation;
  readonly server: RpcServer;
  /** Set when the manager runs inside Pi. Returns the parent for runs that commands in Pi's shell start. */
  conversation: (() => Promise<Parent>) | undefined;
  /** The foreground runs that a tool call is waiting for. A program that waits for one expects its outcome. */
  readonly awaitedByModel = new Set<string>();

  readonly #pools: Pools;
  readonly #testWorktrees: TestWorktrees;
  readonly #dependencies: RunDependencies;
  readonly #delegation = new Delegation(this);
  readonly #closers = new Set<() => Promise<unknown>>();
  #stopping = new AbortController();
  #hasPruned = false;
  #disposal: Promise<void> | undefined;

  /** A `store` that is open already must have been made with the server's path. The manager disposes of it. */
  constructor(
    installation: Installation,
    server: RpcServer = new RpcServer(installation.storageDir),
    store: RunStore = new RunStore(installation.storageDir, server.path),
  ) {
    super(store);
    this.setMaxListeners(0);
    this.installation = installation;
    this.server = server;
    this.#pools = new Pools(installation, store.owner);
    this.#dependencies = {
      installation,
      store,
      delegation: this.#delegation,
      worktrees: this.#pools.worktrees,
      pool: (kind) => this.#pools.workers(kind),
    };
    this.#testWorktrees = new TestWorktrees(this.#dependencies);
    server.addMethods((peer) => this.#methodsFor(peer));
  }

  /** Swallows listeners' errors so that they cannot fail a run. A listener throws if its Pi session has ended. */
  override emit: EventEmitter<RunEvents>["emit"] = (...event) => {
    try {
      return super.emit(...event);
    } catch {
      return true;
    }
  };

  /** The detached runs that this process has subscribed to. */
  get subscribedIds(): string[] {
    return [...this.remote.subscriptions.keys()];
  }

  /** Aborts at the next `stopAll`, so that batches launch nothing more. */
  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  get isDisposed(): boolean {
    return this.#disposal !== undefined;
  }

  settingsAt({ cwd, trusted, approved }: Project): Settings {
    return loadSettings({ agentDir: this.installation.agentDir, cwd, trusted, approved });
  }

  /** Boots workers and opens the store, for runs that are about to start. `overrides` replace the project's settings. */
  warm(runs: number, project: Project, overrides?: Partial<Settings>): void {
    if (this.#disposal) return;
    const settings = { ...this.settingsAt(project), ...overrides };
    const expected = Math.max(0, Math.min(runs, settings.concurrency - this.#slotsTaken()));
    // Detached runs use the detached manager's workers, not this process's.
    if (!settings.detach) this.#pools.workers(settings.worker).expect(expected, settings);
    // The launch opens the store again, and reports a failure.
    this.store.open().catch(ignore);
  }

  /** Plans a new run, a retry or a continuation. Resolves once its record is committed, without waiting for a worker. */
  async start(launch: Launch, caller: Parent, signal?: AbortSignal): Promise<RunStatus> {
    const { plan, parent } = await this.plan(await fromNewestRun(launch, this), caller);
    const isDetached = plan.settings.detach && plan.request.mode !== "foreground" && !parent.run;
    const status = await (isDetached ? this.#detach(plan, parent, signal) : this.execute(plan, parent));
    return this.#markReplaced(status);
  }

  plan(launch: Launch, caller: Parent): Promise<PlannedLaunch> {
    return planLaunch(launch, caller, this, this.installation);
  }

  /** Executes a plan in this process. The run is live at once, and this resolves when its record is committed. */
  async execute(plan: Plan, services: Services): Promise<RunStatus> {
    this.#checkCapacity(plan);
    const subscribers = plan.options.isDetached ? new Subscribers((id) => this.live.get(id)?.run) : undefined;
    const parentRun = plan.parentRun && this.#running(plan.parentRun.id);
    const context = { ...this.installation, owner: this.store.owner, parentRun };
    const run = new Run(plan, subscribers?.wrapServices(services) ?? services, context);
    const created = Promise.all([this.#storeNew(run), this.#listenFor(run)]);
    const finished = created
      .then(() => this.#supervise(run, subscribers))
      .catch(() => {
        // The run could not be stored, which the caller is told below.
        this.live.delete(run.id);
        return undefined;
      });
    this.live.set(run.id, { run, finished, subscribers });
    parentRun?.addChildRun(run, finished);
    try {
      await created;
    } catch (error) {
      parentRun?.setDue(run.id, false);
      throw error;
    }
    this.#applyRetention(plan);
    return statusOf(run.record);
  }

  canSendToBackground(id: string): boolean {
    const run = this.live.get(id)?.run;
    return !!run && this.awaitedByModel.has(id) && !run.ending.isDecided;
  }

  /** Ends the caller's wait. From then on the run is reported like any background run. */
  sendToBackground(id: string): void {
    const run = this.live.get(id)?.run;
    if (!run || !this.canSendToBackground(id)) return;
    this.awaitedByModel.delete(id);
    run.sendToBackground();
    this.emit("backgrounded", statusOf(run.record), { showsInWidget: run.plan.settings.backgroundWidget });
  }

  /** Prepares a worktree for commands that need no model. The caller must close it. */
  openWorktree(plan: WorktreePlan, services: Services, signal: AbortSignal): Promise<OpenWorktree> {
    return this.#testWorktrees.open(plan, services, AbortSignal.any([signal, this.stopping]));
  }

  /** Makes this manager emit a detached run's events. */
  subscribe(...args: Parameters<RemoteRuns["subscribe"]>): void {
    this.remote.subscribe(...args);
  }

  /** Stops every run and batch that is executing in this process. */
  async stopAll(): Promise<void> {
    this.#stopping.abort();
    this.#stopping = new AbortController();
    // A run that was never stored has nothing to stop, and must not keep the others going.
    await Promise.allSettled(this.liveIds.map((id) => this.stop(id)));
  }

  /** Stores this manager's socket under `key`, so that later detached launches reuse it until it is disposed. */
  async advertise(key: string): Promise<void> {
    const { path } = this.server;
    const addresses = this.store.detachedManagers;
    await this.server.open();
    await addresses.put(key, path);
    this.beforeClosing(() => addresses.removeIf(key, (current) => current === path));
  }

  /** `dispose` calls this function once the runs have stopped, and waits for it. Returns the function that cancels that. */
  beforeClosing(close: () => Promise<unknown>): () => void {
    this.#closers.add(close);
    return () => this.#closers.delete(close);
  }

  /** Does work that `stopAll` aborts, through the signal that it is given, and that `dispose` waits for. */
  untilStopped<T>(work: (stopping: AbortSignal) => Promise<T>): Promise<T> {
    const done = work(this.stopping);
    return done.finally(this.beforeClosing(() => done));
  }

  /** Stops every run, and resolves when the workers have gone and the store is closed. */
  override dispose(): Promise<void> {
    this.#disposal ??= this.#dispose();
    return this.#disposal;
  }

  async #dispose(): Promise<void> {
    await Promise.all([this.remote.close(), this.stopAll()]);
    // Work that fails reports that to its own caller. Here it only has to be over.
    await Promise.allSettled([...this.#closers].map((close) => close()));
    const closePools = this.#testWorktrees.close().then(() => this.#pools.close());
    await Promise.all([closePools, super.dispose(), this.server.close()]);
  }

  #detach(plan: Plan, parent: Parent, signal: AbortSignal | undefined): Promise<RunStatus> {
    this.#checkCapacity(plan);
    const detached = { ...plan, options: { isDetached: true } };
    const launching = { plan: detached, permissionState: parent.permissions?.permissionState() };
    const started = startDetached(launching, this.installation, this.store, this.remote.untilClosing(signal));
    return this.remote.subscribeOnceStarted(started, plan, parent);
  }

  /** Records a retry on the run that it replaces. The retry has started, so a failure to do so is only a warning. */
  async #markReplaced(status: RunStatus): Promise<RunStatus> {
    const { id, retryOf } = status;
    if (!retryOf) return status;
    try {
      await this.store.amend(retryOf, () => ({ replacedBy: id }));
      return status;
    } catch (error) {
      const warning = `Run ${retryOf} could not be marked as retried. ${messageOf(error)}`;
      this.live.get(id)?.run.warn(warning);
      return { ...status, warnings: [...(status.warnings ?? []), warning] };
    }
  }

  async #storeNew(run: Run): Promise<void> {
    const { plan, parentRun } = run;
    const models = [plan.session, ...plan.fallbacks].map(({ model }) => model);
    await learnKeys(this.installation, run.services.models, models);
    run.maskDescription();
    const isResumed = !!plan.from?.record.id;
    if (isResumed) await reopenRun(this.store, run.record, plan.transcript);
    else await createRun(this.store, { record: run.record, request: maskAll(plan.request) }, plan.transcript);
    // The parent run's record names its child before the child can spend anything.
    if (parentRun && !parentRun.ending.isDecided) await this.saveProgress(parentRun);
  }

  async #listenFor(run: Run): Promise<void> {
    await this.server.open().catch((error) => run.warn(`Other processes cannot control it: ${messageOf(error)}.`));
  }

  /** Supervises a stored run until it settles, and emits its events. */
  async #supervise(run: Run, subscribers: Subscribers | undefined): Promise<RunDetail> {
    const { request, settings } = run.plan;
    const supervised = supervise(run, this.#dependencies);
    run.on("progress", () => {
      subscribers?.publish(() => statusOf(run.record));
      if (this.listenerCount("progress") > 0) this.emit("progress", statusOf(run.record), { request });
    });
    this.emit("launched", statusOf(run.record), { request, showsInWidget: settings.backgroundWidget });
    const detail = await supervised;
    this.live.delete(run.id);
    this.emit("settled", detail, { request, spending: run.ledger.spending, followUpChars: settings.followUpChars });
    return detail;
  }

  /** Finds the run that is making a request, such as for a child run. Throws if that run has ended. */
  #running(id: string): Run {
    const run = this.live.get(id)?.run;
    if (!run || run.ending.isDecided) throw new SubagentError("CANCELLED", "The run that asked has ended.");
    return run;
  }

  #methodsFor(peer: Peer): Omit<RunService, "execute"> {
    return {
      start: async ({ launch, parentRunId }) => {
        if (parentRunId) return this.#delegation.startFromShell(this.#running(parentRunId), launch);
        if (this.conversation) return this.start(launch, await this.conversation());
        throw new SubagentError("AGENT_FAILED", "That process has no conversation to start a run in.");
      },
      steer: ({ id, message }) => this.steer(id, message),
      stop: async ({ id }) => {
        await this.stop(id);
      },
      describe: ({ id }) => this.describe(id),
      relayQuestion: async ({ id, question }) => this.live.get(id)?.subscribers?.relayQuestion(question),
      setRestrictions: async ({ id, restrictions }) => {
        const subscribers = this.live.get(id)?.subscribers;
        if (subscribers) subscribers.restrictions = restrictions;
      },
      subscribe: async ({ id }) => {
        const live = this.live.get(id);
        live?.subscribers?.add(peer);
        live?.run.activity.announce();
        await live?.finished;
      },
    };
  }

  /** A detached manager may serve several conversations, and each has its own concurrency limit. */
  #checkCapacity({ settings: { concurrency }, options, sessionId }: Plan): void {
    if (this.#disposal) throw hasShutDown();
    if (options.isOutsideLimit || this.#slotsTaken(sessionId) < concurrency) return;
    const reason = `${concurrency} subagents are running, which is the concurrency limit, and there is no queue.`;
    throw new SubagentError("AGENT_FAILED", `${reason} Try again when one has settled.`);
  }

  #slotsTaken(sessionId?: string): number {
    const counted = [...this.live.values()].filter(
      ({ run: { plan } }) => !plan.options.isOutsideLimit && (!plan.options.isDetached || plan.sessionId === sessionId),
    );
    return counted.length + this.remote.subscriptions.size;
  }

  /** Prunes once, in the background. */
  #applyRetention({ settings: { retention }, sessionId }: Plan): void {
    if (!retention || this.#hasPruned) return;
    this.#hasPruned = true;
    // Failing to delete loses nothing, and the next manager tries again.
    prune(this.store, retention, { cwd: retention.cwd, automatic: { sessionId } }).catch(ignore);
  }
}
