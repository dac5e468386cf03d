import { type Plan, planRun } from "../../config/plan.ts";
import { checkSandbox, sandboxOf } from "../../config/sandbox.ts";
import { requireWorktreeForScope } from "../../config/scope.ts";
import { latestOf, stillGoing } from "../../domain/latest.ts";
import type { Parent } from "../../domain/parent.ts";
import type { Launch } from "../../domain/request.ts";
import type { Installation } from "../../pi/installation.ts";
import { SubagentError } from "../../shared/errors.ts";
import { refuseIfUnsettled, settleAbandoned } from "../../store/applies/settle-apply.ts";
import { type LaunchInput, launchFrom } from "./earlier-work.ts";
import type { RunAccess } from "./run-access.ts";

export interface PlannedLaunch {
  plan: Plan;
  /** The parent that the plan is for. A retry or a continuation has its earlier run's directory, not the caller's. */
  parent: Parent;
}

/** Plans a new run, a retry or a continuation, and refuses one that can already be seen not to work. */
export async function planLaunch(
  launch: Launch,
  caller: Parent,
  runs: RunAccess,
  installation: Installation,
): Promise<PlannedLaunch> {
  const update = installation.outdated();
  if (update) throw new SubagentError("CONFIG_ERROR", update);
  // A run must not start from files that a killed apply left half written.
  const unsettled = await settleAbandoned(runs.store);
  const { request, parent, from } = await inputOf(launch, caller, runs, installation);
  refuseIfUnsettled(unsettled, parent.cwd);
  const verification = { ...from?.record.verification, ...launch.verification };
  const settings = launch.detach === undefined ? {} : { detach: launch.detach };
  const plan = await planRun(request, parent, installation, { verification, settings, from });
  requireWorktreeForScope(plan);
  await checkSandbox(sandboxOf(plan));
  return { plan, parent };
}

/** A continuation goes on from its task's newest run. A retry repeats the run that it names. */
export async function fromNewestRun(launch: Launch, runs: RunAccess): Promise<Launch> {
  if (launch.kind === "run") return launch;
  const { id } = launch.request;
  const { newest } = latestOf(await runs.lineage(id));
  if (newest.state === "running" && newest.id !== id) throw stillGoing(id, newest.id);
  // Its owner is still saving its work, and would then overwrite the link to the new run.
  if (newest.state !== "running" && newest.owner) await runs.wait(newest.id);
  return launch.kind === "retry" ? launch : { ...launch, request: { ...launch.request, id: newest.id } };
}

async function inputOf(
  launch: Launch,
  parent: Parent,
  runs: RunAccess,
  installation: Installation,
): Promise<LaunchInput> {
  if (launch.kind === "run") return { request: launch.request, parent };
  const { store } = runs;
  const { id } = launch.request;
  const stored = await (launch.kind === "retry" ? runs.find(id) : store.findReleased(id));
  return launchFrom(stored, launch, parent, { store, installation });
}
