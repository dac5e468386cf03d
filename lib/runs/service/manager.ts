import type { EventEmitter } from "node:events";
import { loadSettings } from "../../config/load-settings.ts";
import { type Plan, planRun, type WorktreePlan } from "../../config/plan.ts";
import { checkSandbox, sandboxOf } from "../../config/sandbox.ts";
import { requireWorktreeForScope } from "../../config/scope.ts";
import type { Settings } from "../../config/settings.ts";
import { latestOf, stillGoing } from "../../domain/latest.ts";
import type { Parent, Services } from "../../domain/parent.ts";
import type { RunStatus } from "../../domain/record.ts";
import type { Launch } from "../../domain/request.ts";
import { type RunEvents, statusOf } from "../../domain/views.ts";
import type { Installation } from "../../pi/installation.ts";
import { hasShutDown, ignore, SubagentError } from "../../shared/errors.ts";
import { refuseIfUnsettled, settleAbandoned } from "../../store/applies/settle-apply.ts";
import { prune } from "../../store/prune.ts";
import type { RunService } from "../../system/rpc/methods.ts";
import type { Peer } from "../../system/rpc/peer.ts";
import { RpcServer } from "../../system/rpc/server.ts";
import { startDetached } from "../remote/detached.ts";
import type { RemoteRuns } from "../remote/remote-runs.ts";
import { Delegation } from "./delegation.ts";
import { type LaunchInput, launchFrom } from "./earlier-work.ts";
import { Executor, type OpenWorktree } from "./executor.ts";
import { RunAccess } from "./run-access.ts";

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

  readonly #executor: Executor;
  readonly #delegation = new Delegation(this);
  readonly #closers = new Set<() => Promise<unknown>>();
  #stopping = new AbortController();
  #hasPruned = false;
  #disposal: Promise<void> | undefined;

  constructor(installation: Installation, server: RpcServer = new RpcServer(installation.storageDir)) {
    super(installation.storageDir, server.path);
    this.setMaxListeners(0);
    this.installation = installation;
    this.server = server;

    this.#executor = new Executor(
      { installation, store: this.store, delegation: this.#delegation },
      this.live,
      this,
      server,
    );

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

  /** The runs that are executing in this process. */
  get liveIds(): string[] {
    return [...this.live.keys()];
  }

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
    if (!settings.detach) this.#executor.pool(settings.worker).expect(expected, settings);
    this.store.open().catch(ignore);
  }

  /** Plans a new run, a retry or a continuation. Resolves once its record is committed, without waiting for a worker. */
  async start(launch: Launch, caller: Parent, signal?: AbortSignal): Promise<RunStatus> {
    const { plan, parent } = await this.plan(await this.#fromLatest(launch), caller);
    const isHere = !plan.settings.detach || plan.request.mode === "foreground" || parent.run;
    const status = await (isHere ? this.execute(plan, parent) : this.#detach(plan, parent, signal));
    if (status.retryOf) await this.store.amend(status.retryOf, () => ({ replacedBy: status.id })).catch(ignore);
    return status;
  }

  /** A continuation goes on from its task's newest run. A retry repeats the run that it names. */
  async #fromLatest(launch: Launch): Promise<Launch> {
    if (launch.kind === "run") return launch;
    const { id } = launch.request;
    const { newest } = latestOf(await this.lineage(id));
    if (newest.state === "running" && newest.id !== id) throw stillGoing(id, newest.id);
    // Its owner is still saving its work, and would then overwrite the link to the new run.
    if (newest.state !== "running" && newest.owner) await this.wait(newest.id);
    return launch.kind === "retry" ? launch : { ...launch, request: { ...launch.request, id: newest.id } };
  }

  /** Also resolves to the parent that the plan is for: a retry or continuation has its earlier run's directory. */
  async plan(launch: Launch, caller: Parent): Promise<{ plan: Plan; parent: Parent }> {
    const update = this.installation.outdated();
    if (update) throw new SubagentError("CONFIG_ERROR", update);
    // A run must not start from files that a killed apply left half written.
    const unsettled = await settleAbandoned(this.store);
    const { request, parent, from } = await this.#inputOf(launch, caller);
    refuseIfUnsettled(unsettled, parent.cwd);
    const verification = { ...from?.record.verification, ...launch.verification };
    const settings = launch.detach === undefined ? {} : { detach: launch.detach };
    const plan = await planRun(request, parent, this.installation, { verification, settings, from });
    requireWorktreeForScope(plan);
    await checkSandbox(sandboxOf(plan));
    return { plan, parent };
  }

  #detach(plan: Plan, parent: Parent, signal: AbortSignal | undefined): Promise<RunStatus> {
    this.#checkCapacity(plan);
    const detached = { ...plan, options: { isDetached: true } };
    const launching = { plan: detached, permissionState: parent.permissions?.permissionState() };
    const started = startDetached(launching, this.installation, this.store, this.remote.untilClosing(signal));
    return this.remote.subscribeOnceStarted(started, plan, parent);
  }

  /** Executes a plan in this process. */
  async execute(plan: Plan, services: Services): Promise<RunStatus> {
    this.#checkCapacity(plan);
    const run = await this.#executor.start(plan, services);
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
    return this.#executor.openWorktree(plan, services, AbortSignal.any([signal, this.stopping]));
  }

  /** Makes this manager emit a detached run's events. */
  subscribe(...args: Parameters<RemoteRuns["subscribe"]>): void {
    this.remote.subscribe(...args);
  }

  /** Stops every run and batch that is executing in this process. */
  async stopAll(): Promise<void> {
    this.#stopping.abort();
    this.#stopping = new AbortController();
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
    this.#disposal ??= (async () => {
      await Promise.all([this.remote.close(), this.stopAll()]);
      await Promise.allSettled([...this.#closers].map((close) => close()));
      await Promise.all([this.#executor.close(), super.dispose(), this.server.close()]);
    })();
    return this.#disposal;
  }

  async #inputOf(launch: Launch, parent: Parent): Promise<LaunchInput> {
    if (launch.kind === "run") return { request: launch.request, parent };
    const { id } = launch.request;
    const stored = await (launch.kind === "retry" ? this.find(id) : this.store.findReleased(id));
    return launchFrom(stored, launch, parent, { store: this.store, installation: this.installation });
  }

  #methodsFor(peer: Peer): Omit<RunService, "execute"> {
    return {
      start: async ({ launch, parentRunId }) => {
        if (parentRunId) return this.#delegation.startFromShell(this.#executor.running(parentRunId), launch);
        if (this.conversation) return this.start(launch, await this.conversation());
        throw new SubagentError("AGENT_FAILED", "That process has no conversation to start a run in.");
      },
      steer: ({ id, message }) => this.steer(id, message),
      stop: ({ id }) => this.stop(id).then(ignore),
      describe: ({ id }) => this.describe(id),
      relayQuestion: async ({ id, question }) => this.live.get(id)?.subscribers?.relayQuestion(question),
      setRestrictions: async ({ id, restrictions }) => {
        const subscribers = this.live.get(id)?.subscribers;
        if (subscribers) subscribers.restrictions = restrictions;
      },
      subscribe: async ({ id }) => {
        const live = this.live.get(id);
        live?.subscribers?.add(peer);
        live?.run.emitProgress();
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
    prune(this.store, retention, { cwd: retention.cwd, automatic: { sessionId } }).catch(ignore);
  }
}
