import { isProviderDown } from "../shared/endings.ts";
import { SubagentError } from "../shared/errors.ts";
import { invalid } from "../shared/input/issues.ts";
import type { Activity, Backend, BackendKind, BatchContext } from "./backend.ts";
import { CostCap } from "./budget/cost-cap.ts";
import { add, capReached } from "./budget/estimator.ts";
import { MemorySpending } from "./budget/spending.ts";
import { Throttle } from "./budget/throttle.ts";
import { StartingFiles } from "./starting-files.ts";
import { cutOff, resultOf, type Task, type TaskResult } from "./task.ts";
import { type TaskExecution, TaskRunner } from "./task-runner.ts";

/** Runs a batch's tasks in this manager's workers. */
export const LOCAL: BackendKind = {
  isLocal: true,
  parentForPlanning: (parent) => parent,
  open: async (context) => new LocalBackend(context),
};

class LocalBackend implements Backend {
  readonly concurrency: number;
  readonly warnings: string[] = [];
  readonly #context: BatchContext;
  readonly #isCapped: boolean;
  readonly #spending: MemorySpending;
  readonly #cap: CostCap;
  readonly #runner: TaskRunner;
  readonly #startingFiles: StartingFiles;
  readonly #running = new Set<Task>();
  /** Present once Pi has been found to have been updated, so that no worker can start. It says what to do. */
  #update: string | undefined;

  constructor(context: BatchContext) {
    const { manager, batch, settings, concurrency, runsPerWorker, recorded, unrecorded } = context;
    const { id, queueLocation } = batch.stored;
    if (queueLocation && settings.queue !== false) {
      throw invalid(
        `This batch is on the queue at ${queueLocation.address}, whose nodes may be going on with it. Give --queue to collect it, or --no-queue to run the rest here all the same`,
      );
    }
    this.concurrency = concurrency;
    this.#context = context;
    this.#isCapped = !!(settings.maxCostUsd ?? settings.maxTokens);
    this.#spending = new MemorySpending(add({ ...recorded }, unrecorded), unrecorded, () => {
      if (this.#isCapped) batch.noteUnrecorded(this.#spending.unrecorded);
    });
    this.#cap = new CostCap(this.#spending, settings);
    this.#runner = new TaskRunner(manager, id, runsPerWorker, new Throttle(concurrency));
    this.#startingFiles = new StartingFiles(id, manager.installation.storageDir);
  }

  get halt(): SubagentError | undefined {
    const { verifyCheck, limiter } = this.#runner;
    if (this.#update) return new SubagentError("INTERRUPTED", this.#update);
    if (verifyCheck.halt) return verifyCheck.halt;
    const cause = limiter.halt;
    return cause && new SubagentError("AGENT_FAILED", `the provider will not go on: ${cause.reason}`, { cause });
  }

  activity(): Activity {
    const { settings, unrecorded } = this.#context;
    const { totals } = this.#spending;
    const { limiter } = this.#runner;
    return {
      running: this.#running.size,
      spent: { cost: totals.cost, tokens: totals.tokens },
      isEstimated: limiter.isEstimated || unrecorded.tokens > 0,
      reached: capReached(totals, settings),
      isSlowed: limiter.throttle.isSlowed,
      isHeld: totals.held > 0,
    };
  }

  async begin(): Promise<void> {
    const { stored } = this.#context.batch;
    if (stored.queueLocation) await stored.setQueueLocation(undefined);
  }

  async execute(task: Task, signal: AbortSignal): Promise<TaskResult | undefined> {
    const { reached } = this.activity();
    if (reached) return cutOff(task, reached);
    if (this.#isOutdated()) return undefined;
    const execution = await this.#executionOf(task);
    const run = await this.#runner.run(execution, signal).finally(() => this.#running.delete(task));
    if (!run) return undefined;
    const metUpdate = run.error?.code === "INTERRUPTED" && this.#isOutdated();
    const wasStoppedWithBatch = run.state === "stopped" && signal.aborted;
    if (metUpdate || wasStoppedWithBatch || isProviderDown(run.cause)) return undefined;
    return resultOf(task.key, run);
  }

  async close(): Promise<void> {
    const { batch, unrecorded: before } = this.#context;
    const { unrecorded } = this.#spending;
    // Without a cap, only a report needs this, so it is stored just once.
    if (!this.#isCapped && unrecorded.tokens > before.tokens) batch.noteUnrecorded(unrecorded);
    this.#runner.limiter.throttle.close();
    await this.#startingFiles.release();
  }

  async #executionOf(task: Task): Promise<TaskExecution> {
    const { parent, taskList, planner, settings } = this.#context;
    // A task that began on a queue's node has its edits in a worktree, whether or not it asked for one.
    const worktree = task.unfinished?.changes && { worktree: "work" };
    const plan = await planner.planFor({ label: task.name, ...worktree, ...task.request }, task.check);
    return {
      plan,
      start: plan.repository && (await this.#startingFiles.of(plan.repository)),
      services: parent,
      budget: this.#cap.open(task.identity),
      keepGoing: settings.keepGoing,
      retryFailed: settings.retryFailed,
      claim: async () => {
        this.#running.add(task);
        return { id: await taskList.claim(task), resumes: !!task.unfinished };
      },
    };
  }

  /** Asked only for a task that needs a worker, so that an update of Pi during the last tasks halts nothing. */
  #isOutdated(): boolean {
    this.#update ??= this.#context.manager.installation.outdated();
    return !!this.#update;
  }
}
