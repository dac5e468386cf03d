import { ignore, SubagentError } from "../../protocol/errors.ts";
import { onAbort } from "../../protocol/waiting.ts";
import { invalid } from "../input/issues.ts";
import { planRun } from "../launch/plan.ts";
import { Cap } from "./cap.ts";
import { Pacing } from "./pacing.ts";
import { cutOff, resultOf, verificationOf } from "./task.ts";
import { Throttle } from "./throttle.ts";
import type { Occasion, Venue } from "./venue.ts";
import { VerifyCheck } from "./verify-check.ts";

/** Runs a batch's tasks in this manager's workers. */
export function openHere(occasion: Occasion): Venue {
  const { manager, parent, queue, settings, concurrency, runsPerWorker, recorded, unrecorded } = occasion;
  const { posting } = queue;
  if (posting && settings.queue !== false) {
    throw invalid(
      `This batch is on the queue at ${posting.address}, whose workers may be going on with it. Give --queue to collect it, or --no-queue to run the rest here all the same`,
    );
  }
  const cap: Cap = new Cap(settings, recorded, unrecorded, () => queue.noteUnrecorded(cap.unrecorded));
  const pacing = new Pacing(new Throttle(concurrency));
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
      const cause = pacing.halt;
      return cause && new SubagentError("AGENT_FAILED", `the provider will not go on: ${cause.reason}`, { cause });
    },
    activity: () => ({
      running,
      spent: cap.spent,
      isEstimated: pacing.isEstimated || unrecorded.tokens > 0,
      reached: cap.reached,
      isSlowed: pacing.throttle.isSlowed,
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
      const pace = pacing.forTask(cap.open());
      const batch = { id: queue.id, runId: await queue.claim(task), runsPerWorker, resumes: !!task.unfinished };
      const { retryFailed: retriesFailures } = settings;
      plan.origin = { verification, batch: { ...batch, retriesFailures }, baseline: admission.baseline };
      const { id } = await manager.execute(plan, { ...parent, pace });
      running++;
      const run = await manager.wait(id).finally(onAbort(signal, () => manager.stop(id).catch(ignore)));
      running--;
      admission.end(admission.baseline && (await manager.find(id)).record);
      if (run.error?.code === "INTERRUPTED" && isOutdated()) return undefined;
      return pace.isHalted || (run.state === "stopped" && signal.aborted) ? undefined : resultOf(task.key, run);
    },
    close: () => pacing.throttle.close(),
  };
}
