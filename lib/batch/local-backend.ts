import { isProviderDown } from "../shared/endings.ts";
import { SubagentError } from "../shared/errors.ts";
import { invalid } from "../shared/input/issues.ts";
import type { Backend, BackendKind, BatchContext } from "./backend.ts";
import { CostCap } from "./budget/cost-cap.ts";
import { add, capReached } from "./budget/estimator.ts";
import { MemorySpending } from "./budget/spending.ts";
import { Throttle } from "./budget/throttle.ts";
import { StartingFiles } from "./starting-files.ts";
import { cutOff, resultOf } from "./task.ts";
import { TaskRunner } from "./task-runner.ts";

/** Runs a batch's tasks in this manager's workers. */
export const LOCAL: BackendKind = {
  isLocal: true,
  plannerFor: (parent) => parent,
  open: async (context) => open(context),
};

function open(context: BatchContext): Backend {
  const { manager, parent, taskList, planner, settings, concurrency, runsPerWorker, recorded, unrecorded } = context;
  const { queueLocation } = taskList.stored;
  if (queueLocation && settings.queue !== false) {
    throw invalid(
      `This batch is on the queue at ${queueLocation.address}, whose nodes may be going on with it. Give --queue to collect it, or --no-queue to run the rest here all the same`,
    );
  }
  const isCapped = !!(settings.maxCostUsd ?? settings.maxTokens);
  const spending: MemorySpending = new MemorySpending(add({ ...recorded }, unrecorded), unrecorded, () => {
    if (isCapped) taskList.noteUnrecorded(spending.unrecorded);
  });
  const cap = new CostCap(spending, settings);
  const runner = new TaskRunner(manager, taskList.stored.id, runsPerWorker, new Throttle(concurrency));
  const startingFiles = new StartingFiles(taskList.stored.id, manager.installation.storageDir);
  const reached = (): ReturnType<typeof capReached> => capReached(spending.totals, settings);
  const running = new Set<unknown>();
  let update: string | undefined;
  /** Asked only for a task that needs a worker, so that an update of Pi during the last tasks halts nothing. */
  const isOutdated = (): boolean => {
    update ??= manager.installation.outdated();
    return !!update;
  };
  return {
    concurrency,
    warnings: [],
    get halt() {
      if (update) return new SubagentError("INTERRUPTED", update);
      const cause = runner.limiter.halt;
      const refusal =
        cause && new SubagentError("AGENT_FAILED", `the provider will not go on: ${cause.reason}`, { cause });
      return runner.verifyCheck.halt ?? refusal;
    },
    activity: () => ({
      running: running.size,
      spent: { cost: spending.totals.cost, tokens: spending.totals.tokens },
      isEstimated: runner.limiter.isEstimated || unrecorded.tokens > 0,
      reached: reached(),
      isSlowed: runner.limiter.throttle.isSlowed,
      isHeld: spending.totals.held > 0,
    }),
    begin: async () => queueLocation && taskList.stored.setQueueLocation(undefined),
    async execute(task, signal) {
      const cutBy = reached();
      if (cutBy) return cutOff(task, cutBy);
      if (isOutdated()) return undefined;
      // A task that began on a queue's node has its edits in a worktree, whether or not it asked for one.
      const worktree = task.unfinished?.changes && { worktree: "work" };
      const plan = await planner.planFor({ label: task.name, ...worktree, ...task.request }, task.check);
      const claim = async (): Promise<{ id: string; resumes: boolean }> => {
        running.add(task);
        return { id: await taskList.claim(task), resumes: !!task.unfinished };
      };
      const start = plan.repository && (await startingFiles.of(plan.repository));
      const execution = { ...settings, plan, start, services: parent, budget: cap.open(task.identity), claim };
      const run = await runner.run(execution, signal).finally(() => running.delete(task));
      if (!run || (run.error?.code === "INTERRUPTED" && isOutdated())) return undefined;
      return isProviderDown(run.cause) || (run.state === "stopped" && signal.aborted)
        ? undefined
        : resultOf(task.key, run);
    },
    async close() {
      // Without a cap, only a report needs this, so it is stored just once.
      if (!isCapped && spending.unrecorded.tokens > unrecorded.tokens) taskList.noteUnrecorded(spending.unrecorded);
      runner.limiter.throttle.close();
      await startingFiles.release();
    },
  };
}
