import type { Plan } from "../config/plan.ts";
import type { Services } from "../domain/parent.ts";
import { needsAttention } from "../domain/record.ts";
import type { RunDetail } from "../domain/views.ts";
import { onAbort } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import type { Manager } from "./manager.ts";

/** The `batch` of such runs, by which those of a process that was killed can be found. */
const BATCH = "verify-only";

/** Executes a run, stops it if the signal aborts, and resolves when it has settled. */
export async function runToEnd(
  manager: Manager,
  plan: Plan,
  services: Services,
  signal: AbortSignal,
): Promise<RunDetail> {
  const { id } = await manager.execute(plan, services);
  return manager.wait(id).finally(onAbort(signal, () => manager.stop(id).catch(ignore)));
}

/** Runs only the plan's verify command, in a worktree. No model is asked, and no record stays. The value is a `Baseline`. */
export async function runVerifyOnly(
  manager: Manager,
  plan: Plan,
  services: Services,
  signal: AbortSignal,
): Promise<RunDetail> {
  const options = { batch: BATCH, isOutsideLimit: true, isBaseline: true };
  const run = await runToEnd(manager, { ...plan, options }, services, signal);
  await remove(manager, run.id);
  return run;
}

export async function removeInterruptedVerifies(manager: Manager): Promise<void> {
  for (const { id } of await manager.list({ batch: BATCH, state: "failed" })) await remove(manager, id).catch(ignore);
}

async function remove(manager: Manager, id: string): Promise<void> {
  const { record } = await manager.find(id);
  if (!needsAttention(record) && !record.changes) await manager.history.remove(record);
}
