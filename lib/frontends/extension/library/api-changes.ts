// The library's `apply`, `discard` and `undo`.

import type { MergeControl } from "../../../batch/merge/context.ts";
import { isDone, outcomeOf, runToReport, throwUnlessDone } from "../../../batch/merge/resolution.ts";
import { resolveChanges } from "../../../batch/merge/resolve.ts";
import { ApplyOptions, type ChangeAction, type ChangeOutcome } from "../../../domain/changes/apply.ts";
import { IdRequest, parseArguments } from "../../../domain/request.ts";
import type { RunDetail } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { CHANGE_ACTIONS, recordUserAction } from "../../../store/user-actions.ts";
import type { ChangesRequest } from "./api-types.ts";

/** With `ids`, resolves to an outcome for each. With `id`, resolves to that run, or rejects if it was refused. */
export async function changeRuns(
  manager: Manager,
  action: ChangeAction,
  request: IdRequest | ChangesRequest,
  control: Omit<MergeControl, "manager" | "signal"> & { signal?: AbortSignal },
): Promise<RunDetail | ChangeOutcome[]> {
  const { id: only, ids: prefixes, ...given } = request as Partial<IdRequest & ChangesRequest>;
  const options = parseArguments(ApplyOptions, given);
  const isList = only === undefined && Array.isArray(prefixes);
  const ids = await Promise.all(
    (isList ? prefixes : [only]).map(async (id) => manager.completeId(parseArguments(IdRequest, { id }).id)),
  );
  // A program's list is usually a whole batch that nobody has read, so it is treated as `--from` is.
  const named = isList || options.includeFlagged === false ? undefined : ids;
  const selection = { ...options, named, isOnlyCompleted: isList };
  const resolved = await manager.untilStopped((stopping) => {
    const signal = control.signal ? AbortSignal.any([stopping, control.signal]) : stopping;
    return resolveChanges(manager.store, action, ids, selection, { ...control, manager: async () => manager, signal });
  });
  for (const run of options.dryRun || options.branch ? [] : resolved) {
    const record = isDone(run.outcome) && (await runToReport(manager.store, run));
    if (record) recordUserAction(manager, record, CHANGE_ACTIONS[action]);
  }
  if (isList) return resolved.map(outcomeOf);
  for (const run of resolved) throwUnlessDone(run, action);
  const flags = resolved[0]?.flags;
  const run = { ...(await manager.inspect(resolved[0]?.latest ?? (ids[0] as string))), ...(flags && { flags }) };
  const warnings = resolved.flatMap((outcome) => outcome.warnings ?? []);
  return warnings.length > 0 ? { ...run, warnings: [...(run.warnings ?? []), ...warnings] } : run;
}
