import type { ResultLine } from "../batch/input/read-results.ts";
import { changeStateOf, refusalOf } from "../domain/applied.ts";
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
  const changed = record && manager ? await changedRecords(line, record, manager) : undefined;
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
    ...(await changeFacts(changed ?? [line])),
    ...(record?.wasDiscarded && !changed?.length && { changes: "discarded" }),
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

async function changedRecords({ changed }: ResultLine, result: RunRecord, manager: Manager): Promise<RunRecord[]> {
  const find = async (id: string): Promise<RunRecord> => (id === result.id ? result : (await manager.find(id)).record);
  const records = changed ? await Promise.all(changed.map(find)) : [result].filter(({ changes }) => changes);
  return Promise.all(records.map((record) => (record.isJudged ? record : judged(record))));
}

/** A task's changes count as applied only once those of all its runs are. */
async function changeFacts(
  runs: (RunRecord | ResultLine)[],
): Promise<Pick<TaskFacts, "files" | "flags" | "changes" | "refusal">> {
  const files: TaskFacts["files"] = [];
  for (const { changes } of runs) if (changes) files.push(...(await patchStats(changes)));
  const changed = runs.filter(({ changes }) => changes);
  if (changed.length === 0) return { files };
  const flags = changed.flatMap((run) => run.flags ?? []);
  return {
    files,
    flags: flags.length > 0 ? flags : undefined,
    changes: changed.some((run) => changeStateOf(run) === "unapplied") ? "unapplied" : "applied",
    refusal: changed.map(refusalOf).find((reason) => reason !== undefined),
  };
}
