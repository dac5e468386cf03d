// Imports one job's checkpoint into the coordinator's store.

import * as v from "valibot";
import type { Repository } from "../../../domain/changes/worktree.ts";
import { Progress, type RunRecord, TOKEN_KINDS } from "../../../domain/record.ts";
import type { RunRequest } from "../../../domain/request.ts";
import { spendingOf } from "../../../domain/usage.ts";
import { detailOf, type RunDetail } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { endings } from "../../../shared/endings.ts";
import { ignore, SubagentError, unlessRunNotFound } from "../../../shared/errors.ts";
import { deleteUnusedBranch } from "../../../worktrees/branches.ts";
import type { Task } from "../../task.ts";
import { type Checkpoint, type Destination, importCheckpoint } from "../checkpoint.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";

export interface ImportTarget {
  manager: Manager;
  repository: Repository;
  own: Omit<Destination["own"], "id">;
}

export interface ImportedRun {
  run: RunDetail;
  isFinal: boolean;
}

interface ImportedJob extends Pick<Task, "verify" | "check" | "sandbox"> {
  id: string;
  request: RunRequest;
  /** Present if the job has ended. It is the run's error if the server has no checkpoint. */
  failure?: string;
}

/** Stores whatever the server has of a run. Importing twice does no harm, so remove the job only afterwards. */
export async function importResult(
  remoteQueue: RemoteQueue,
  job: ImportedJob,
  target: ImportTarget,
): Promise<ImportedRun | undefined> {
  const { id, request, failure } = job;
  const before = await earlierImport(id, target.manager);
  const save = (checkpoint: Checkpoint): Promise<ImportedRun> => saveCheckpoint(checkpoint, before, job, target);
  try {
    const checkpoint = await new CheckpointStore(remoteQueue, id).read();
    if (checkpoint) return await save(checkpoint);
    return failure === undefined ? undefined : await save(failed(request, failure));
  } catch (error) {
    // Only invalid data fails the task. Another error, such as a full disk, may pass, so the server keeps the run.
    if (!(error instanceof SubagentError) || error.code !== "INVALID_METADATA") throw error;
    return save(failed(request, error.reason));
  }
}

async function earlierImport(id: string, manager: Manager): Promise<RunRecord | undefined> {
  return (await manager.find(id).catch(unlessRunNotFound))?.record;
}

async function saveCheckpoint(
  checkpoint: Checkpoint,
  before: RunRecord | undefined,
  { id, request, verify, check, sandbox }: ImportedJob,
  { manager, repository, own }: ImportTarget,
): Promise<ImportedRun> {
  // `apply` runs a record's verify command on this machine, so it must not be one that the server supplied.
  if (checkpoint.summary.record.verifiedBy !== verify) checkpoint.summary.record.verifiedBy = undefined;
  const { record, value } = await importCheckpoint(
    checkpoint,
    { own: { ...own, id, sandbox, verification: { ...own.verification, ...check } }, request, repository },
    manager,
  );
  // The run has taken back the edits of its earlier import. If their branch cannot be deleted, it is only left over.
  if (before?.checkout && !before.changes?.applied && !record.changes)
    await deleteUnusedBranch(before.checkout).catch(ignore);
  const run = detailOf(record, value);
  manager.emit("settled", run, { request, spending: spendingOf(since(before, record)), followUpChars: 0 });
  return { run, isFinal: checkpoint.summary.isFinal };
}

function failed({ label, role }: RunRequest, reason: string): Checkpoint {
  const now = Date.now();
  const facts = { label, role, startedAt: now, finishedAt: now, sequence: 0, attempts: 1 };
  const record = { ...facts, ...endings.threw(reason, "AGENT_FAILED"), progress: v.parse(Progress, {}) };
  return { summary: { record, isFinal: true }, transcript: Buffer.alloc(0), bundle: Buffer.alloc(0) };
}

/** The record, counting only what was spent since the run was last imported. */
function since(before: RunRecord | undefined, record: RunRecord): RunRecord {
  const accounting = { ...record.progress.accounting };
  for (const kind of [...TOKEN_KINDS, "cost"] as const) accounting[kind] -= before?.progress.accounting[kind] ?? 0;
  return { ...record, progress: { ...record.progress, accounting } };
}
