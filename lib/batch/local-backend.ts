import { planRun } from "../config/plan.ts";
import { invalid } from "../input/issues.ts";
import { onAbort } from "../shared/async.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { Backend, BatchContext } from "./backend.ts";
import { Cap } from "./budget/cost-cap.ts";
import { BatchLimiter } from "./budget/limiter.ts";
import { Throttle } from "./budget/throttle.ts";
import { cutOff, resultOf, verificationOf } from "./task.ts";
import { VerifyCheck } from "./verify-check.ts";

/** Runs a batch's tasks in this manager's workers. */
export function openLocalBackend(context: BatchContext): Backend {
  const { manager, parent, queue, settings, concurrency, runsPerWorker, recorded, unrecorded } = context;
  const { posting } = queue;
  if (posting && settings.queue !== false) {
    throw invalid(
      `This batch is on the queue at ${posting.address}, whose workers may be going on with it. Give --queue to collect it, or --no-queue to run the rest here all the same`,
    );
  }
  const cap: Cap = new Cap(settings, recorded, unrecorded, () => queue.noteUnrecorded(cap.unrecorded));
  const batchLimiter = new BatchLimiter(new Throttle(concurrency));
  const verification = verificationOf(settings);
  const verifyCheck = new VerifyCheck({ manager, services: parent, runsPerWorker, batchId: queue.id });
  let running = 0;
  let update: string | undefined;
  /** Asked only for a task that needs a worker, so that an update during the last tasks halts nothing. */
  const isOutdated = (): boolean => {
    update ??= manager.installation.outdated();
    return !!update;
  };
  return {
    width: concurrency,
    warnings: [],
    get halt() {
      if (update) return new SubagentError("INTERRUPTED", update);
      if (verifyCheck.halt) return verifyCheck.halt;
      const cause = batchLimiter.halt;
      return cause && new SubagentError("AGENT_FAILED", `the provider will not go on: ${cause.reason}`, { cause });
    },
    activity: () => ({
      running,
      spent: cap.spent,
      isEstimated: batchLimiter.isEstimated || unrecorded.tokens > 0,
      reached: cap.reached,
      isSlowed: batchLimiter.throttle.isSlowed,
    }),
    begin: async () => posting && queue.notePosting(undefined),
    async perform(task, signal) {
      if (cap.reached) return cutOff(task, cap.reached);
      if (isOutdated()) return undefined;
      // One that began on another machine has its edits in a worktree, whether or not it asked for one.
      const request = {
        label: String(task.key),
        ...(task.unfinished?.changes && { worktree: "work" }),
        ...task.request,
      };
      const plan = await planRun(request, parent, manager.installation, { verification });
      // The task is stored as having passed this command, whatever the settings have come to say since.
      plan.settings.verify = task.verify;
      const admission = await verifyCheck.admit(plan, signal, settings);
      if (!admission) return undefined;
      const limiter = batchLimiter.forTask(cap.open());
      const batch = { id: queue.id, runId: await queue.claim(task), runsPerWorker, resumes: !!task.unfinished };
      const { retryFailed: retriesFailures } = settings;
      plan.origin = { verification, batch: { ...batch, retriesFailures }, baseline: admission.baseline };
      const { id } = await manager.execute(plan, { ...parent, limiter });
      running++;
      const run = await manager.wait(id).finally(onAbort(signal, () => manager.stop(id).catch(ignore)));
      running--;
      admission.end(admission.baseline && (await manager.find(id)).record);
      if (run.error?.code === "INTERRUPTED" && isOutdated()) return undefined;
      return limiter.isHalted || (run.state === "stopped" && signal.aborted) ? undefined : resultOf(task.key, run);
    },
    close: () => batchLimiter.throttle.close(),
  };
}
