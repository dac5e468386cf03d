import { setTimeout as sleep } from "node:timers/promises";
import type { Failed } from "../../protocol/endings.ts";
import { Ended, type Ending, endings, isHopeless, isProviderOut } from "../../protocol/endings.ts";
import { type Failure, ignore } from "../../protocol/errors.ts";
import type { Plan } from "../launch/plan.ts";
import type { Lease } from "../pool/pool.ts";
import { Attempt } from "./attempt.ts";
import type { Verdict } from "./blame.ts";
import { jobOf } from "./job.ts";
import type { Means } from "./means.ts";
import type { Run } from "./run.ts";

const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 30_000;
const RETRIED_CODES: Failure["code"][] = ["AGENT_FAILED", "AGENT_TIMEOUT", "RESULT_INVALID", "WORKER_CRASHED"];
/** A run that has lost its worker this often moves to a process of its own, however innocent it looks. */
const MOST_UPSETS = 3;

/** Makes a run's attempts until its ending is decided. */
export class AttemptLoop {
  readonly #run: Run;
  readonly #means: Means;
  readonly #fallbacks: Plan["fallbacks"];
  /** The worktree is made while the worker boots. Its failure ends the run, which never goes ahead unisolated. */
  readonly #prepared: Promise<void>;
  #previous: Failure | undefined;
  #upsets = 0;
  #isIsolated = false;
  #holdsTurnstile = false;

  constructor(run: Run, means: Means) {
    this.#run = run;
    this.#means = means;
    this.#fallbacks = [...run.plan.fallbacks];
    this.#prepared = Promise.resolve(run.plan.repository && import("./prepare-worktree.ts"))
      .then((worktrees) => worktrees?.prepareWorktree(run, means))
      .catch((error) => run.ending.offer(endings.noWorktree(error)));
  }

  /**
   * Resolves when the last attempt has given its worker back. The ending is offered as soon as it is known, so that it
   * can be stored while that worker is still closing.
   */
  async run(): Promise<void> {
    const { ending } = this.#run;
    try {
      while (!ending.isDecided) {
        const { result, attempt } = await this.#attempt();
        // A timeout may be the doing of a neighbour that spins, which is known only once the attempt has closed.
        const closed = attempt?.close();
        if (result.state === "failed" && result.error.code === "AGENT_TIMEOUT" && this.#runsPerWorker > 1) await closed;
        const next = result.state === "failed" ? this.#nextStep(result, attempt?.verdict) : undefined;
        if (!next) ending.offer(result);
        await closed;
        if (ending.isDecided) return;
        this.#run.endAttempt();
        await next?.();
      }
    } finally {
      if (this.#holdsTurnstile) this.#means.alone.leave();
      await this.#prepared;
    }
  }

  get #runsPerWorker(): number {
    const { origin, settings } = this.#run.plan;
    return this.#isIsolated ? 1 : (origin.batch ?? settings).runsPerWorker;
  }

  /** What to do before the next attempt, or undefined if this failure is the run's ending. */
  #nextStep({ error, cause }: Failed, verdict: Verdict | undefined): (() => unknown) | undefined {
    const { record, plan } = this.#run;
    const isUpset = ["WORKER_CRASHED", "AGENT_TIMEOUT"].includes(error.code) && verdict && verdict !== "guilty";
    if (isUpset && !this.#isIsolated)
      return () => (verdict === "unclear" || ++this.#upsets >= MOST_UPSETS) && this.#isolate();
    const mayPass = RETRIED_CODES.includes(error.code) && !isHopeless(cause);
    if (mayPass && record.attempts <= (plan.request.retries ?? 0)) return () => this.#retry(error);
    const fallback = (isProviderOut(cause) || cause === "provider" || cause === "model") && this.#fallbacks.shift();
    return fallback ? () => this.#fallBack(fallback, error) : undefined;
  }

  /** From now on, whatever ends its process is its own doing. */
  async #isolate(): Promise<void> {
    const { plan, services, ending } = this.#run;
    this.#isIsolated = true;
    if (!plan.origin.batch) return;
    services.pace?.stepAside();
    this.#holdsTurnstile = await this.#means.alone.enter(ending.signal);
  }

  /** The pause doubles each time. Its jitter keeps runs that failed together from returning together. */
  async #retry(error: Failure): Promise<void> {
    const { record, plan, ending } = this.#run;
    const pauseMs = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (record.attempts - 1)) * (0.5 + Math.random() / 2);
    await sleep(pauseMs, undefined, { signal: ending.signal }).catch(ignore);
    if (ending.isDecided) return;
    this.#previous = error;
    this.#run.retry();
    await this.#means.archive.folders.startTranscript(record, plan.transcript);
  }

  #fallBack(fallback: Run["choice"], { message }: Failure): void {
    const [from, to] = [this.#run.choice, fallback].map(({ model }) => `${model.provider}/${model.id}`);
    this.#run.warn(`${to} took over, since ${from} could not go on: ${message}`);
    this.#run.choose(fallback);
  }

  /** Resolves as soon as the attempt has a result. It has no `attempt` to close if it never reached a worker. */
  async #attempt(): Promise<{ result: Ending; attempt?: Attempt }> {
    const run = this.#run;
    const { settings } = run.plan;
    const runsPerWorker = this.#runsPerWorker;
    let lease: Lease | undefined;
    try {
      const pool = this.#means.pool(this.#isIsolated ? "process" : settings.worker);
      lease = await pool.acquire({ ...settings, runsPerWorker }, run.ending.signal);
      await this.#prepared;
      if (!lease || run.ending.isDecided) {
        await lease?.release(true);
        return { result: await run.ending.decided };
      }
      const outdated = this.#outdated();
      if (outdated) throw new Ended(outdated);
      const attempt = new Attempt(
        run,
        lease,
        jobOf(run, this.#means.installation.sdk, this.#previous, runsPerWorker > 1),
        this.#means,
      );
      return { result: await attempt.ending.decided, attempt };
    } catch (error) {
      await lease?.release(false);
      return { result: this.#outdated() ?? endings.threw(error, "INTERNAL_ERROR") };
    }
  }

  /** Ask once the worker has booted, or has failed to: it may have loaded another Pi than this process runs. */
  #outdated(): Failed | undefined {
    const update = this.#means.installation.outdated();
    return update ? endings.outdated(update) : undefined;
  }
}
