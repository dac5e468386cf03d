import { setTimeout as sleep } from "node:timers/promises";
import type { Ending, Failed, Failure } from "../../../protocol/outcome.ts";
import type { Plan } from "../../config/plan.ts";
import { Ended, endings, isPermanentFault, isProviderDown } from "../../shared/endings.ts";
import { ignore } from "../../shared/errors.ts";
import type { Run, RunDependencies } from "../run.ts";
import { Attempt } from "./attempt.ts";
import type { Attribution } from "./crash-attribution.ts";
import { jobOf } from "./job.ts";
import type { Assignment } from "./placement.ts";
import { prepareRun } from "./prepare.ts";

const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 30_000;
const RETRIED_CODES: Failure["code"][] = ["AGENT_FAILED", "AGENT_TIMEOUT", "RESULT_INVALID", "WORKER_CRASHED"];
/** After losing its worker this many times, a run moves to a process of its own, even if other runs were at fault. */
const MAX_WORKER_LOSSES = 3;

type NextStep =
  | { type: "end" }
  /** Another run in the same worker may be at fault, so this goes on from the transcript and uses up no retry. */
  | { type: "resume"; attribution: Attribution }
  | { type: "retry"; failure: Failure; from: Plan["settings"]["retryFrom"] }
  | { type: "fallBack"; failure: Failure; to: Run["modelChoice"] };

/** Makes a run's attempts until its ending is decided. */
export class AttemptLoop {
  readonly #run: Run;
  readonly #dependencies: RunDependencies;
  readonly #fallbacks: Plan["fallbacks"];
  /** The sandbox and the worktree are made while the worker boots. */
  readonly #prepared: Promise<void>;
  #previousFailure: Failure | undefined;
  #workerLosses = 0;
  #isIsolated = false;

  constructor(run: Run, dependencies: RunDependencies) {
    this.#run = run;
    this.#dependencies = dependencies;
    this.#fallbacks = [...run.plan.fallbacks];
    this.#prepared = prepareRun(run, dependencies);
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
        const closed = attempt?.close();
        const hasTimedOut = result.state === "failed" && result.error.code === "AGENT_TIMEOUT";
        // Another run may have caused the timeout by blocking the shared worker. That is known only after `close`.
        if (hasTimedOut && this.#runsPerWorker > 1) await closed;
        const next = this.#stepAfter(result, attempt?.attribution);
        if (next.type === "end") ending.offer(result);
        await closed;
        if (ending.isDecided) return;
        this.#run.endAttempt();
        await this.#take(next);
      }
    } finally {
      await this.#prepared;
      await this.#run.sandbox?.close();
    }
  }

  get #runsPerWorker(): number {
    return this.#isIsolated ? 1 : this.#run.plan.settings.runsPerWorker;
  }

  #stepAfter(result: Ending, attribution: Attribution | undefined): NextStep {
    if (result.state !== "failed") return { type: "end" };
    const { error: failure, cause } = result;
    const { record, plan } = this.#run;

    const hasLostWorker = failure.code === "WORKER_CRASHED" || failure.code === "AGENT_TIMEOUT";
    const mayBeInnocent = attribution === "notAtFault" || attribution === "unknown";
    if (hasLostWorker && mayBeInnocent && !this.#isIsolated) return { type: "resume", attribution };

    const isRetryable = RETRIED_CODES.includes(failure.code) && !isPermanentFault(cause);
    if (isRetryable && record.attempts <= (plan.request.retries ?? 0))
      return { type: "retry", failure, from: cause === "machine" ? "lastTurn" : plan.settings.retryFrom };

    const isModelsFault = isProviderDown(cause) || cause === "provider" || cause === "model";
    const fallback = isModelsFault ? this.#fallbacks.shift() : undefined;
    return fallback ? { type: "fallBack", failure, to: fallback } : { type: "end" };
  }

  async #take(step: NextStep): Promise<void> {
    switch (step.type) {
      case "resume":
        return this.#isolateIfSuspect(step.attribution);
      case "retry":
        return this.#retry(step.failure, step.from);
      case "fallBack":
        return this.#fallBack(step.to, step.failure);
    }
  }

  /** Moves the run to a process of its own, so that any later crash can be attributed to it. */
  async #isolateIfSuspect(attribution: Attribution): Promise<void> {
    this.#workerLosses++;
    if (attribution === "notAtFault" && this.#workerLosses < MAX_WORKER_LOSSES) return;
    this.#isIsolated = true;
    await this.#run.services.limiter?.isolate(this.#run.ending.signal);
  }

  /** Backs off exponentially. The jitter keeps runs that failed together from retrying together. */
  async #retry(error: Failure, from: Plan["settings"]["retryFrom"]): Promise<void> {
    const { record, plan, ending } = this.#run;
    const pauseMs = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (record.attempts - 1)) * (0.5 + Math.random() / 2);
    // The sleep rejects only if the run ends meanwhile.
    await sleep(pauseMs, undefined, { signal: ending.signal }).catch(ignore);
    if (ending.isDecided) return;
    this.#previousFailure = error;
    this.#run.retry(from);
    await this.#dependencies.store.folders.startTranscript(record, plan.transcript);
  }

  #fallBack(fallback: Run["modelChoice"], { message }: Failure): void {
    const [from, to] = [this.#run.modelChoice, fallback].map(({ model }) => `${model.provider}/${model.id}`);
    this.#run.warn(`${to} took over, since ${from} could not go on: ${message}`);
    this.#run.setModel(fallback);
  }

  /** Resolves as soon as the attempt has a result. `attempt` is absent if the job never reached a worker. */
  async #attempt(): Promise<{ result: Ending; attempt?: Attempt }> {
    const run = this.#run;
    try {
      const first = await this.#assign(run.ending.signal);
      if (!first) return { result: await run.ending.decided };
      const attempt = new Attempt(run, first, (signal) => this.#assign(signal), this.#dependencies);
      return { result: await attempt.ending.decided, attempt };
    } catch (error) {
      return { result: this.#outdated() ?? endings.threw(error, "INTERNAL_ERROR") };
    }
  }

  /** Waits for a worker, and makes the job for it. Resolves to undefined if the signal aborts first. */
  async #assign(signal: AbortSignal): Promise<Assignment | undefined> {
    const run = this.#run;
    const runsPerWorker = this.#runsPerWorker;
    const { settings } = run.plan;
    const pool = this.#dependencies.pool(this.#isIsolated ? "process" : settings.worker);
    const lease = await pool.acquire({ ...settings, runsPerWorker }, signal);
    try {
      await this.#prepared;
      const own = run.ending.isDecided ? undefined : run.sandbox;
      const sandbox = own && { agent: own.forAgent(), verify: own.forUsersCommands() };
      if (!lease || signal.aborted || run.ending.isDecided) {
        await lease?.release(true);
        return undefined;
      }
      const outdated = this.#outdated();
      if (outdated) throw new Ended(outdated);
      const facts = { previousFailure: this.#previousFailure, isShared: runsPerWorker > 1, sandbox };
      return { lease, job: jobOf(run, this.#dependencies.installation.sdk, facts) };
    } catch (error) {
      await lease?.release(false);
      throw error;
    }
  }

  /** Fails if Pi was updated on disk. Call it after the worker's boot, which may have loaded the new version. */
  #outdated(): Failed | undefined {
    const update = this.#dependencies.installation.outdated();
    return update ? endings.outdated(update) : undefined;
  }
}
