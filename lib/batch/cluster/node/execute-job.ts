// Executes one job on this node, and keeps its checkpoint on the server up to date.

import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { type RunRecord, withWarning } from "../../../domain/record.ts";
import type { RunRequest } from "../../../domain/request.ts";
import { settled, wasCutShort } from "../../../domain/states.ts";
import { endings } from "../../../shared/endings.ts";
import { ignore, messageOf } from "../../../shared/errors.ts";
import { NO_FILE } from "../../../shared/file-version.ts";
import { isInside } from "../../../shared/paths.ts";
import type { StoredRun } from "../../../store/database/format.ts";
import type { TaskExecution, TaskRunner } from "../../task-runner.ts";
import { type Checkpoint, importCheckpoint } from "../checkpoint.ts";
import { CheckpointUploader, type UploaderOptions } from "../checkpoint-uploader.ts";
import { planFrom } from "../job-spec.ts";
import type { BatchHeader, JobSpec, QueueJob } from "../wire.ts";
import type { NodeContext } from "./context.ts";
import { QUEUE_BATCH_ID, removeLocalRun, type SnapshotCheckout } from "./snapshot-checkout.ts";

const OWN_WORKTREE =
  'It ran on a queue\'s node, so its edits are saved as changes and are not in your files. Take them with "subagents apply".';

export interface JobExecution extends UploaderOptions, Pick<BatchHeader, "trusted" | "keepGoing" | "retryFailed"> {
  request: RunRequest;
  check: QueueJob["check"];
  spec: JobSpec;
  /** Where another node left off. */
  checkpoint: Checkpoint | undefined;
  snapshotCheckout: SnapshotCheckout;
  runner: TaskRunner;
  budget: TaskExecution["budget"];
}

/** Resolves to false if the job must go back to the queue. A rejection is this node's fault, and not the job's. */
export async function executeJob(job: JobExecution, node: NodeContext, outer: AbortSignal): Promise<boolean> {
  const { request, checkpoint, snapshotCheckout } = job;
  const { manager } = node;
  const trusted = node.parent.trusted && job.trusted;
  const parent = { ...node.parent, trusted, approved: trusted };
  const plan = await planFrom(job, job.spec, {
    parent,
    installation: manager.installation,
    snapshotCheckout,
    cap: job.budget.cap(),
    sandbox: node.sandbox,
  });

  // The run gets an ID of its own here, since the coordinator or the last node may share this store and repository.
  const id = randomUUID();
  const uploader = new CheckpointUploader(job);
  /** Aborts when another node has taken the job over. */
  const fenced = new AbortController();
  const signal = AbortSignal.any([outer, fenced.signal]);
  const read = async (): Promise<StoredRun> => {
    const { record, value } = await manager.find(id);
    return { record: forCoordinator(record, job, node), value };
  };
  const upload = async (run: () => Promise<StoredRun>, isFinal?: boolean): Promise<void> => {
    if (!(await uploader.upload(run, isFinal))) fenced.abort();
  };
  // The next upload makes up for one that fails, and a failure of the last one is reported below.
  const uploadProgress = (): Promise<void> => upload(read).catch(ignore);
  const claim: TaskExecution["claim"] = async () => {
    const own = { id, batch: QUEUE_BATCH_ID, cwd: snapshotCheckout.cwd };
    if (checkpoint) await importCheckpoint(checkpoint, { own, request, ...snapshotCheckout }, manager);
    node.onProgress.set(id, uploadProgress);
    return { id, resumes: !!checkpoint };
  };
  // No request is made until the turn before it is safe on the server.
  const execution = { ...job, plan, services: parent, claim, beforeRequest: uploadProgress };
  if (!(await job.runner.run(execution, signal).finally(() => node.onProgress.delete(id)))) return false;

  const run = await read();
  const { state, cause } = run.record;
  // The coordinator decides whether a failure like the baseline's is the verify command's fault. A failure of the
  // machine is reported too, since a set-up command that fails everywhere would otherwise go round the nodes for ever.
  const hasEnded = state === "stopped" || cause === "baseline" || cause === "machine" || !wasCutShort(run.record);
  // The signal that shuts a node down may have killed the run's commands too, so only a completed run is final then.
  const isFinal = signal.aborted ? state === "completed" : hasEnded;
  try {
    await upload(async () => run, isFinal);
  } catch (error) {
    if (signal.aborted) return false;
    const reason = `The run could not be sent back, since ${messageOf(error)}. It is still on ${node.name}, as ${id}.`;
    const bare = { ...run.record, state: "running" as const, checkout: undefined, transcriptPath: undefined };
    await upload(async () => ({ record: settled(bare, endings.notSentBack(reason)) }), true);
    return true;
  }
  await removeLocalRun(run.record, manager.store).catch(ignore);
  return isFinal || fenced.signal.aborted;
}

/** Adds what the user needs to know about a run that was executed elsewhere. */
function forCoordinator(
  record: RunRecord,
  { request, snapshotCheckout }: JobExecution,
  { name }: NodeContext,
): RunRecord {
  const { changes, ignoredFiles, filesRead = {} } = record;
  const warnings = [
    changes && !request.worktree ? OWN_WORKTREE : undefined,
    ignoredFiles && `The ignored files that it made are in ${ignoredFiles.directory} on ${name}.`,
  ];
  // Only the snapshot's files are the same on the coordinator's machine.
  const shared = Object.entries(filesRead).filter(
    ([path, version]) =>
      version !== NO_FILE && isInside(snapshotCheckout.repository.root, resolve(snapshotCheckout.cwd, path)),
  );
  return { ...warnings.reduce(withWarning, record), filesRead: Object.fromEntries(shared), machine: name };
}
