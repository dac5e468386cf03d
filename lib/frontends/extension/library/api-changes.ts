// The library's `apply`, `discard` and `undo`.

import type { MergeControl, MergeOptions } from "../../../batch/merge/context.ts";
import { isDone, outcomeOf, type Resolved, runToReport, throwUnlessDone } from "../../../batch/merge/resolution.ts";
import { resolveChanges } from "../../../batch/merge/resolve.ts";
import { ApplyOptions, type ChangeAction, type ChangeOutcome } from "../../../domain/changes/apply.ts";
import { IdRequest, parseArguments } from "../../../domain/request.ts";
import type { RunDetail } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { CHANGE_ACTIONS, recordUserAction } from "../../../store/user-actions.ts";
import type { ChangesRequest } from "./api-types.ts";

interface ChangeCall {
  manager: Manager;
  action: ChangeAction;
  options: ApplyOptions;
  control: Omit<MergeControl, "manager" | "signal"> & { signal?: AbortSignal };
}

/** With `ids`, resolves to an outcome for each. With `id`, resolves to that run, or rejects if it was refused. */
export async function changeRuns(
  manager: Manager,
  action: ChangeAction,
  request: IdRequest | ChangesRequest,
  control: ChangeCall["control"],
): Promise<RunDetail | ChangeOutcome[]> {
  const { id, ids, ...given } = request as Partial<IdRequest & ChangesRequest>;
  const call: ChangeCall = { manager, action, options: parseArguments(ApplyOptions, given), control };
  if (id !== undefined || !Array.isArray(ids)) return changeOne(await completeId(id, manager), call);
  return changeList(await Promise.all(ids.map((prefix) => completeId(prefix, manager))), call);
}

async function changeOne(id: string, call: ChangeCall): Promise<RunDetail> {
  const { manager, action, options } = call;
  // Flags do not hold back a run that the caller has named, unless the caller asks for that.
  const named = options.includeFlagged === false ? undefined : [id];
  const [resolved] = (await change([id], { named, isOnlyCompleted: false }, call)) as [Resolved];
  throwUnlessDone(resolved, action);

  const { latest = id, flags, warnings = [] } = resolved;
  const run = { ...(await manager.inspect(latest)) };
  if (flags) run.flags = flags;
  if (warnings.length > 0) run.warnings = [...(run.warnings ?? []), ...warnings];
  return run;
}

/** A program's list is usually a whole batch that nobody has read, so it is treated as `--from` is. */
async function changeList(ids: string[], call: ChangeCall): Promise<ChangeOutcome[]> {
  const resolved = await change(ids, { named: undefined, isOnlyCompleted: true }, call);
  return resolved.map(outcomeOf);
}

async function change(
  ids: string[],
  selection: Pick<MergeOptions, "named" | "isOnlyCompleted">,
  call: ChangeCall,
): Promise<Resolved[]> {
  const { manager, action, options, control } = call;
  const resolved = await manager.untilStopped((stopping) => {
    const signal = control.signal ? AbortSignal.any([stopping, control.signal]) : stopping;
    const merging: MergeControl = { ...control, manager: async () => manager, signal };
    return resolveChanges(manager.store, action, ids, { ...options, ...selection }, merging);
  });
  const leavesFilesAlone = options.dryRun || options.branch;
  if (!leavesFilesAlone) await tellConversations(resolved, call);
  return resolved;
}

async function tellConversations(resolved: Resolved[], { manager, action }: ChangeCall): Promise<void> {
  for (const run of resolved) {
    if (!isDone(run.outcome)) continue;
    const record = await runToReport(manager.store, run);
    if (record) recordUserAction(manager, record, CHANGE_ACTIONS[action]);
  }
}

async function completeId(given: unknown, manager: Manager): Promise<string> {
  return manager.completeId(parseArguments(IdRequest, { id: given }).id);
}
