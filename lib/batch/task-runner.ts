import type { Plan, RunOptions } from "../config/plan.ts";
import { sandboxOf } from "../config/sandbox.ts";
import type { VerifyResult } from "../domain/changes/verify-result.ts";
import type { Repository, SavedWork } from "../domain/changes/worktree.ts";
import type { RequestLimiter, Services } from "../domain/parent.ts";
import type { RunRecord } from "../domain/record.ts";
import type { RunDetail } from "../domain/views.ts";
import { resumePoint } from "../runs/service/earlier-work.ts";
import type { Manager } from "../runs/service/manager.ts";
import { onAbort, unlessAborted } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import type { TaskBudget } from "./budget/cost-cap.ts";
import { BatchLimiter } from "./budget/limiter.ts";
import type { Throttle } from "./budget/throttle.ts";
import type { BatchSettings } from "./task.ts";
import { type RunBaseline, VerifyCheck } from "./verify-check.ts";

export interface TaskExecution extends Pick<BatchSettings, "keepGoing" | "retryFailed"> {
  plan: Plan;
  /** The files that its worktree starts from, unless it has work to resume. Default: those of the plan. */
  start?: SavedWork;
  services: Services;
  budget: TaskBudget;
  /** Called once the task may start. Resolves to its run's ID, and whether the store has that run to resume. */
  claim(): Promise<{ id: string; resumes: boolean }>;
  /** Each model request waits for this. */
  beforeRequest?(): Promise<unknown>;
}

/** A settled run, and the cause of its ending. */
type TaskRun = RunDetail & Pick<RunRecord, "cause">;

/** Executes a batch's planned tasks in this process. The local backend has one, and so has each node of a queue. */
export class TaskRunner {
  readonly limiter: BatchLimiter;
  readonly verifyCheck = new VerifyCheck();
  readonly #manager: Manager;
  readonly #batch: string;
  readonly #runsPerWorker: number;

  constructor(manager: Manager, batch: string, runsPerWorker: number, throttle: Throttle) {
    this.#manager = manager;
    this.#batch = batch;
    this.#runsPerWorker = runsPerWorker;
    this.limiter = new BatchLimiter(throttle);
  }

  /** Resolves to undefined if the task may not start. */
  async run(task: TaskExecution, signal: AbortSignal): Promise<TaskRun | undefined> {
    const { plan, services } = task;
    const runBaseline: RunBaseline = (command, repository) => this.#runBaseline(command, repository, task, signal);
    const admission = await this.verifyCheck.admit(task, runBaseline, signal);
    if (!admission) return undefined;
    let outcome: TaskRun | undefined;
    try {
      const { id, resumes } = await task.claim();
      const wasHalted = resumes && (await this.#manager.find(id)).record.cause === "baseline";
      const earlier = resumes ? await resumePoint(id, this.#manager.store) : plan.from;
      const from = task.start ? { record: {}, ...earlier, work: earlier?.work ?? task.start } : earlier;
      // A task that a halt left pending has already spent its repair rounds on the baseline's failure.
      const baseline = admission.baseline && { ...admission.baseline, isFinal: wasHalted && !task.retryFailed };
      const limited = { ...services, limiter: this.#limiterFor(task) };
      const run = await this.#execute({ ...plan, from }, { id, baseline }, limited, signal);
      outcome = { ...run, cause: run.state === "failed" ? (await this.#manager.find(id)).record.cause : undefined };
      return outcome;
    } finally {
      admission.end(outcome);
    }
  }

  async #execute(plan: Plan, own: RunOptions, services: Services, signal: AbortSignal): Promise<RunDetail> {
    const settings = { ...plan.settings, runsPerWorker: this.#runsPerWorker };
    const options = {
      batch: this.#batch,
      isOutsideLimit: true,
      promptCacheKey: this.#batch,
      recordsFileReads: true,
      ...own,
    };
    const { id } = await this.#manager.execute({ ...plan, settings, options }, services);
    // `wait` reports how the run ends, also if it cannot be stopped because it has ended or its manager has shut down.
    const unsubscribe = onAbort(signal, () => this.#manager.stop(id).catch(ignore));
    return this.#manager.wait(id).finally(unsubscribe);
  }

  async #runBaseline(
    command: string | undefined,
    repository: Repository,
    { plan, start, services }: TaskExecution,
    signal: AbortSignal,
  ): Promise<VerifyResult | undefined> {
    const { settings, parentRun, session, from } = plan;
    const untouched = {
      repository,
      settings,
      parentRun,
      project: session,
      sandbox: sandboxOf(plan),
      work: from?.work ?? start,
      firstBuild: command ? { batch: this.#batch, command } : undefined,
    };
    const worktree = await this.#manager.openWorktree(untouched, services, signal);
    try {
      return command ? await worktree.run({ command }) : undefined;
    } finally {
      await worktree.close();
    }
  }

  #limiterFor({ budget, beforeRequest }: TaskExecution): RequestLimiter {
    const limiter = this.limiter.forTask(budget);
    if (!beforeRequest) return limiter;
    const send: RequestLimiter["send"] = async (sendRequest, size, signal) => {
      await unlessAborted(signal, beforeRequest());
      return limiter.send(sendRequest, size, signal);
    };
    return { ...limiter, send };
  }
}
