import { existsSync } from "node:fs";
import { changeStateOf } from "../domain/changes/applied.ts";
import { isGoing, type Latest } from "../domain/latest.ts";
import { hasWorktree } from "../domain/record.ts";
import type { Action } from "../domain/views.ts";
import { shortId } from "../domain/views.ts";
import { SubagentError } from "../shared/errors.ts";
import type { StoredRun } from "../store/database/format.ts";

/** The actions that are currently allowed on a run. `isReachable` says whether it can be steered and stopped. */
export function actionsOn({ record, request }: StoredRun, isReachable: boolean, { newest, changed }: Latest): Action[] {
  const { state, owner, transcriptPath, cwd } = record;
  if (state === "running") return isReachable ? ["steer", "stop"] : [];
  // Its owner is still saving its work.
  if (owner) return [];
  const isIdle = !isGoing(newest);
  const mayRunAgain = isIdle && !!request && (cwd === undefined || existsSync(cwd));
  const changeState = changeStateOf(record);
  const unapplied = changed.findLast((run) => changeStateOf(run) !== "applied")?.checkout;
  const allowed: Record<Exclude<Action, "steer" | "stop">, unknown> = {
    retry: mayRunAgain && state !== "completed",
    continue: mayRunAgain && !hasWorktree(newest) && transcriptPath && existsSync(transcriptPath),
    apply: isIdle && unapplied && existsSync(record.parent ? unapplied.commonDir : unapplied.root),
    discard: record.checkout,
    undo: changeState === "applied" || record.discarded,
  };
  return Object.entries(allowed).flatMap(([action, isAllowed]) => (isAllowed ? [action as Action] : []));
}

export function notRunning(id: string, state: string): SubagentError {
  const reason = `Run ${id} is ${state}, and only a running run can be steered. To give it more to do, run in your shell: subagents continue ${shortId(id)} MESSAGE`;
  return new SubagentError("AGENT_FAILED", reason);
}
