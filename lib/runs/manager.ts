import { EventEmitter } from "node:events";
import type { Origin, Plan } from "../config/plan.ts";
import { planRun } from "../config/plan.ts";
import type { Settings } from "../config/settings.ts";
import { loadSettings } from "../config/settings.ts";
import type { Parent, Services } from "../domain/parent.ts";
import { hasWorktree, type RunStatus, type RunSummary } from "../domain/record.ts";
import type { ContinueRequest, RunRequest } from "../domain/request.ts";
import type { DescribedRun, RunDetail, RunEvents, RunFilter } from "../domain/views.ts";
import { detailOf, statusOf, summaryOf } from "../domain/views.ts";
import type { Installation } from "../pi-adapter/installation.ts";
import type { Handlers } from "../rpc/methods.ts";
import type { Peer } from "../rpc/peer.ts";
import { Listener } from "../rpc/server.ts";
import { endings } from "../shared/endings.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import type { StoredRun } from "../store/format.ts";
import { prune } from "../store/prune.ts";
import { RunStore } from "../store/run-store.ts";
import { Delegation } from "./delegation.ts";
import { startDetached } from "./detached.ts";
import { parentAt, retryOf, sequelOf } from "./earlier-work.ts";
import { Executor } from "./executor.ts";
import { checkOwnership } from "./ownership.ts";
import type { Caller } from "./reach.ts";
import { actionsOn, awaitRelease, describedByOwner, orderOwner, takeBack } from "./reach.ts";
import { Follower } from "./remote-runs.ts";
import { notRunning } from "./run.ts";

type Site = Pick<Parent, "cwd" | "trusted" | "approved">;

/** Launches and controls runs. Its face is data: requests and IDs go in, and views and events come out. */
export class Manager extends EventEmitter<RunEvents> {
  readonly installation: Installation;
  readonly store: RunStore;
  readonly #follower: Follower;
  readonly #executor: Executor;
  readonly #listener: Listener;
  readonly #delegation = new Delegation(this);
  readonly #unfinished = new Set<() => Promise<unknown>>();
  #stopping = new AbortController();
  #hasPruned = false;
  #disposal: Promise<void> | undefined;

  /** `handlers` are more orders to obey on its socket. */
  constructor(installation: Installation, handlers: Handlers = {}) {
    super();
    this.installation = installation;
    this.#listener = new Listener(installation.storageDir, (peer) => ({ ...this.#handlersFor(peer), ...handlers }));
    this.store = new RunStore(installation.storageDir, this.#listener.path);
    const dependencies = { installation, store: this.store, delegation: this.#delegation };
    this.#executor = new Executor(dependencies, this, () => this.listen());
    this.#follower = new Follower(this.store, this);
    this.setMaxListeners(0);
  }

  get followedIds(): string[] {
    return [...this.#follower.followed.keys()];
  }

  get isIdle(): boolean {
    return this.#live.size + this.#listener.peers.size === 0;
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

  settingsAt({ cwd, trusted, approved }: Site): Settings {
    return loadSettings({ agentDir: this.installation.agentDir, cwd, trusted, approved });
  }

  /** Boots workers and opens the store, for runs that are about to be launched. A batch has limits of its own. */
  warm(runs: number, site: Site, batch?: { runsPerWorker: number }): void {
    if (this.#disposal) return;
    const settings = this.settingsAt(site);
    const room = batch ? runs : settings.concurrency - this.#slotsTaken();
    // A detached manager has workers of its own.
    if (batch || !settings.detach)
      this.#executor.pool(settings.worker).expect(Math.max(0, Math.min(runs, room)), { ...settings, ...batch });
    this.store.open().catch(ignore);
  }

  async listen(): Promise<string> {
    await this.#listener.open();
    return this.#listener.path;
  }

  /** Resolves once the run's record is committed, without waiting for a worker. */
  async launch(request: RunRequest, parent: Parent, origin: Origin = {}): Promise<RunStatus> {
    const update = this.installation.outdated();
    if (update) throw new SubagentError("CONFIG_ERROR", update);
    const plan = await planRun(request, parent, this.installation, origin);
    const isDetached = (origin.detach ?? plan.settings.detach) && request.mode !== "foreground" && !parent.run;
    plan.origin = { ...origin, detach: isDetached };
    if (!isDetached) return this.execute(plan, parent);

    this.#checkRoom(plan);
    const handed = startDetached(plan, parent.permissions?.permissionState(), this.installation, this.store);
    return this.#follower.followOnceHanded(handed, plan, parent);
  }

  /** Runs a plan here, whoever made it. */
  async execute(plan: Plan, services: Services): Promise<RunStatus> {
    const { batch } = plan.origin;
    const earlier = batch?.resumes ? await takeBack(this.store, batch.runId) : undefined;
    this.#checkRoom(plan);
    const run = await this.#executor.start(plan, services, earlier);
    this.#applyRetention(plan);
    return statusOf(run.record);
  }

  /** Has a detached run's events emitted here. */
  follow(...args: Parameters<Follower["follow"]>): void {
    this.#follower.follow(...args);
  }

  async retry(id: string, parent: Parent, mode?: RunRequest["mode"]): Promise<RunStatus> {
    const stored = await this.find(id);
    const inherited = parentAt(stored.record, parent, this.installation);
    return this.launch(...(await retryOf(stored, mode, inherited, this.store)));
  }

  async continue(
    continuation: ContinueRequest,
    parent: Parent,
    { detach, verification }: Origin = {},
  ): Promise<RunStatus> {
    const stored = await this.#findFinished(continuation.id);
    const [request, inherited, origin] = await sequelOf(
      stored,
      continuation,
      parentAt(stored.record, parent, this.installation),
      this.store,
    );
    return this.launch(request, inherited, {
      ...origin,
      detach,
      verification: { ...origin.verification, ...verification },
    });
  }

  /** Resolves when any run has settled and been cleaned up, wherever it is. */
  async wait(id: string, signal?: AbortSignal): Promise<RunDetail> {
    await this.#follower.followed.get(id);
    const detail = await this.#live.get(id)?.finished;
    if (detail) return detail;
    const { record, value } = await awaitRelease(this.store, id, signal);
    return detailOf(record, value);
  }

  completeId(start: string): Promise<string> {
    return this.#live.has(start) ? Promise.resolve(start) : this.store.completeId(start);
  }

  async inspect(id: string): Promise<RunDetail> {
    const { prompt, live, can, ...detail } = await this.describe(id);
    return detail;
  }

  /** The same, with what the tools leave out. A running run's manager knows more than the store. */
  async describe(id: string): Promise<DescribedRun> {
    const stored = await this.find(id);
    const { record, value, request } = stored;
    const plan = this.#live.get(id)?.run.plan;
    // The store has its outcome before its changes are saved, and until then its owner calls it running.
    const isUnfinished = record.state === "running" || hasWorktree(record);
    const isElsewhere = !plan && isUnfinished && record.owner?.token !== this.store.owner.token;
    const fresh = isElsewhere ? await describedByOwner(record) : undefined;
    return (
      fresh ?? {
        ...detailOf(record, value),
        prompt: typeof request?.prompt === "string" ? request.prompt : undefined,
        live: plan && { text: record.partial, systemPrompt: plan.session.basePrompt },
        can: actionsOn(stored, !!plan),
      }
    );
  }

  /** Oldest first. */
  async list(filter?: RunFilter): Promise<RunSummary[]> {
    return (await this.store.list(filter)).map((summary) => {
      const run = this.#live.get(summary.id)?.run;
      return run ? summaryOf(run.record) : summary;
    });
  }

  async steer(id: string, message: string, caller?: Caller): Promise<void> {
    const run = this.#live.get(id)?.run;
    if (run) {
      run.steer(message);
      return void (await this.store.save({ record: run.record }).catch(ignore));
    }
    const stored = await this.store.find(id);
    if (stored.record.state !== "running") throw notRunning(id, stored.record.state);
    await orderOwner(stored, caller, "steer", { id, message });
  }

  /** A run that is cancelled fails, where one that is stopped does not. */
  async stop(id: string, { isCancelled, caller }: { isCancelled?: boolean; caller?: Caller } = {}): Promise<RunDetail> {
    const run = this.#live.get(id)?.run;
    run?.ending.offer(isCancelled ? endings.cancelled() : endings.stopped());
    const stored = run ? undefined : await this.store.find(id);
    if (stored && stored.record.state !== "running") return detailOf(stored.record, stored.value);
    if (stored) await orderOwner(stored, caller, "stop", { id });
    return this.wait(id);
  }

  /** Every run and batch that is executing here. */
  async stopAll(): Promise<void> {
    this.#stopping.abort();
    this.#stopping = new AbortController();
    await Promise.allSettled(this.liveIds.map((id) => this.stop(id)));
  }

  /** Applies a settled run's changes to the tree that it was launched from, or throws them away. */
  async resolveChanges(id: string, action: "apply" | "discard"): Promise<RunDetail> {
    const { record, value } = await this.#findFinished(id);
    await checkOwnership(this.store, record);
    const { resolveChanges } = await import("../worktrees/changes.ts");
    if (this.#disposal) throw hasShutDown();
    const resolved = resolveChanges(action, {
      read: async () => (await this.#findFinished(id)).record,
      write: (record) => this.store.saveEverywhere({ record, value }),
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
      await Promise.all([this.#follower.leave(), this.stopAll()]);
      await Promise.allSettled([...this.#unfinished].map((finish) => finish()));
      await Promise.all([this.#executor.close(), this.store.dispose(), this.#listener.close()]);
    })();
    return this.#disposal;
  }

  /** A live run's record is newer than the store's. */
  async find(id: string): Promise<StoredRun> {
    const run = this.#live.get(id)?.run;
    return run ? { record: run.record, request: run.plan.request } : this.store.find(id);
  }

  get #live(): Executor["live"] {
    return this.#executor.live;
  }

  #handlersFor(peer: Peer): Handlers {
    return {
      steer: ({ id, message }) => this.steer(id, message),
      stop: ({ id }) => this.stop(id).then(ignore),
      describe: ({ id }) => this.describe(id),
      delegate: ({ id, launch }) => this.#delegation.launch(this.#executor.running(id), launch),
      consult: ({ id, question }) => this.#live.get(id)?.subscribers?.consult(question),
      attach: async ({ id }) => {
        const live = this.#live.get(id);
        live?.subscribers?.add(peer);
        live?.run.announce();
        await live?.finished;
      },
    };
  }

  /** A batch has a limit of its own. A detached manager may serve several conversations, each with its limit. */
  #checkRoom({ settings: { concurrency }, origin, sessionId }: Plan): void {
    if (this.#disposal) throw hasShutDown();
    if (origin.batch) return;
    const others = [...this.#live.values()].filter(
      ({ run }) => run.record.detached && run.record.sessionId !== sessionId,
    );
    if (this.#slotsTaken() - others.length < concurrency) return;
    const reason = `${concurrency} subagents are running, which is the concurrency limit, and there is no queue.`;
    throw new SubagentError("AGENT_FAILED", `${reason} Try again when one has settled.`);
  }

  async #findFinished(id: string): Promise<StoredRun> {
    const stored = await this.store.find(id);
    if (!this.#live.has(id) && !stored.record.owner && !stored.foreignPid) return stored;
    throw new SubagentError("AGENT_FAILED", `Run ${id} is still running. Wait for it to settle, or stop it.`);
  }

  #slotsTaken(): number {
    return [...this.#live.values()].filter(({ run }) => !run.record.batch).length + this.#follower.followed.size;
  }

  /** Once, in the background. It spares this conversation's runs, whose results the model may not have read yet. */
  #applyRetention({ settings: { retention }, sessionId }: Plan): void {
    if (!retention || this.#hasPruned) return;
    this.#hasPruned = true;
    prune(this.store, retention, { cwd: retention.cwd, sparedSession: sessionId }).catch(ignore);
  }
}
