import { changeStateOf, refusalOf } from "../../domain/changes/applied.ts";
import { modelNameOf, type RunRecord, tokensOf } from "../../domain/record.ts";
import type { RunAccess } from "../../runs/service/run-access.ts";
import { unlessRunNotFound } from "../../shared/errors.ts";
import type { StoredRun } from "../../store/database/format.ts";
import { causeFromMessage } from "../../store/database/migrate.ts";
import { judged } from "../../worktrees/flags/judge.ts";
import type { ResultLine } from "../input/read-results.ts";
import { changedFilesOf } from "./overlaps.ts";
import { reasonOf } from "./reason.ts";
import type { OtherRun, TaskFacts } from "./types.ts";

/** What a task's line and its run's record say. The line alone is enough if the run has been pruned, or is elsewhere. */
export async function factsOf(line: ResultLine, access: RunAccess | undefined): Promise<TaskFacts> {
  const { id, state, error, accounting, attempts } = line;
  const { record, request } = (await findStored(id, access)) ?? {};
  const changed = record && access ? await changedRecords(line, record, access) : undefined;
  const row = record && (await access?.store.rowOf(record.id));
  const key = line.key ?? row?.key ?? id ?? "";
  const model = record && modelNameOf(record);
  const repairs = record ? await repairRuns([record, ...(changed ?? [])], access) : [];
  const cause = causeOf(line, record);
  return {
    key,
    id,
    label: record?.label ?? String(key),
    state,
    error,
    cause,
    reason: error && reasonOf({ error, cause, verifyOutput: record?.verifyOutput }),
    isStored: !!record,
    hasOwnTimeout: Object.entries(row?.input ?? {}).some(([name, value]) => /^timeout.?ms$/i.test(name) && value),
    model,
    cost: accounting.cost,
    tokens: tokensOf(accounting),
    startedAt: record?.startedAt,
    finishedAt: record?.finishedAt,
    ...(await changeFacts(changed ?? [line])),
    ...(record?.wasDiscarded && !changed?.length && { changes: "discarded" }),
    changed: (changed ?? []).map((run) => run.id),
    isUnchanged: state === "completed" && !!request?.worktree && !hasLeftAnything(line, record),
    attempts: attempts ?? [{ id, state, model, cost: accounting.cost }],
    others: [...repairs, ...(await otherAttempts(line, access))],
  };
}

/** Changes, even discarded ones, ignored files, or a worktree that could not be saved. */
function hasLeftAnything({ changes }: ResultLine, record: RunRecord | undefined): boolean {
  return !!(changes || record?.wasDiscarded || record?.ignoredFiles || record?.worktree);
}

/** No record has the line's error if the run was pruned, or if a cap kept the task from starting or going on. */
function causeOf({ error }: ResultLine, record: RunRecord | undefined): string | undefined {
  if (!error || error.message === record?.error?.message) return record?.cause;
  return causeFromMessage(error) ?? record?.cause;
}

/** Undefined if the store lacks the run. */
export async function findStored(id: string | null, access: RunAccess | undefined): Promise<StoredRun | undefined> {
  if (!id) return undefined;
  return access?.find(id).catch(unlessRunNotFound);
}

async function changedRecords({ changed }: ResultLine, result: RunRecord, access: RunAccess): Promise<RunRecord[]> {
  const find = async (id: string): Promise<RunRecord> => (id === result.id ? result : (await access.find(id)).record);
  const records = changed ? await Promise.all(changed.map(find)) : [result].filter(({ changes }) => changes);
  return Promise.all(records.map((record) => (record.isJudged ? record : judged(record))));
}

/** The repairs of these runs, and each run for which a merged repair among them stands in. */
async function repairRuns(runs: RunRecord[], access: RunAccess | undefined): Promise<OtherRun[]> {
  const others: OtherRun[] = [];
  for (const id of new Set(runs.map((run) => run.repairs ?? run.id))) {
    const original = runs.find((run) => run.id === id) ?? (await findStored(id, access))?.record;
    if (!original) continue;
    for (const repairId of original.repairedBy ?? []) {
      const repair = (await findStored(repairId, access))?.record;
      if (repair) others.push(otherRun("repair", repair));
    }
    if (runs.some(({ repairs }) => repairs === id)) others.push(otherRun("beforeRepair", original));
  }
  return others;
}

/** The chosen attempt comes first in the line. */
async function otherAttempts({ attempts = [] }: ResultLine, access: RunAccess | undefined): Promise<OtherRun[]> {
  return Promise.all(
    attempts.slice(1).map(async (attempt): Promise<OtherRun> => {
      const stored = await findStored(attempt.id, access);
      return stored ? otherRun("attempt", stored.record) : { kind: "attempt", ...attempt };
    }),
  );
}

function otherRun(kind: OtherRun["kind"], record: RunRecord): OtherRun {
  const { id, state, error, flags, progress } = record;
  return { kind, id, state, error, flags, model: modelNameOf(record), cost: progress.accounting.cost };
}

/** A task's changes count as applied only once those of all its runs are. */
async function changeFacts(
  runs: (RunRecord | ResultLine)[],
): Promise<Pick<TaskFacts, "files" | "flags" | "changes" | "refusal">> {
  const files: TaskFacts["files"] = [];
  for (const run of runs)
    if (run.changes) files.push(...(await changedFilesOf(run.changes, "verifiedBy" in run && !!run.verifiedBy)));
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
