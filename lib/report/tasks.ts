import type { ResultLine } from "../batch/input/read-results.ts";
import { changeStateOf } from "../domain/applied.ts";
import { modelNameOf, type RunRecord, tokensOf } from "../domain/record.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore } from "../shared/errors.ts";
import { judged } from "../worktrees/flags/judge.ts";
import { patchStats } from "../worktrees/patch.ts";
import type { TaskFacts } from "./types.ts";

/** What a task's line and its run's record say. The line alone is enough if the run has been pruned, or is elsewhere. */
export async function factsOf(line: ResultLine, manager: Manager | undefined): Promise<TaskFacts> {
  const { key = line.id ?? "", id, state, error, accounting, attempts } = line;
  const { record, request } = (id && (await manager?.find(id).catch(ignore))) || {};
  const changes = record ? record.changes : line.changes;
  const { flags } = record && !record.isJudged ? await judged(record) : (record ?? line);
  const model = record && modelNameOf(record);
  return {
    key,
    id,
    label: record?.label ?? String(key),
    state,
    error,
    cost: accounting.cost,
    tokens: tokensOf(accounting),
    startedAt: record?.startedAt,
    finishedAt: record?.finishedAt,
    files: changes ? await patchStats(changes) : [],
    flags: changes && flags,
    changes: changesOf(changes, record),
    isUnchanged:
      state === "completed" &&
      !!request?.worktree &&
      !line.changes &&
      !record?.wasDiscarded &&
      !record?.ignoredFiles &&
      !record?.worktree,
    attempts: attempts ?? [{ id, state, model, cost: accounting.cost }],
  };
}

function changesOf(changes: RunRecord["changes"], record: RunRecord | undefined): TaskFacts["changes"] {
  const state = changeStateOf(record ?? { changes });
  if (state === "none") return undefined;
  return state === "committed" ? "applied" : state;
}
