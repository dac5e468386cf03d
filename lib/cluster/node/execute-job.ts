// One machine's turn at one task.

import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { wasCutShort } from "../../batch/task.ts";
import type { VerifyCheck } from "../../batch/verify-check.ts";
import type { Plan } from "../../config/plan.ts";
import type { Parent, RequestLimiter } from "../../domain/parent.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import type { RunRequest } from "../../domain/request.ts";
import { settled } from "../../domain/states.ts";
import type { Manager } from "../../runs/manager.ts";
import { onAbort, unlessAborted } from "../../shared/async.ts";
import { endings } from "../../shared/endings.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { NO_FILE } from "../../shared/file-version.ts";
import type { StoredRun } from "../../store/format.ts";
import { isInside } from "../../worktrees/redirects.ts";
import { type Checkpoint, importCheckpoint } from "../checkpoint.ts";
import { CheckpointUploader } from "../checkpoint-uploader.ts";
import { planFrom } from "../job-spec.ts";
import type { Redactor } from "../redactor.ts";
import type { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { BatchHeader, JobSpec } from "../wire.ts";
import { QUEUE_BATCH_ID, removeLocalRun, type SnapshotCheckout } from "./snapshot-checkout.ts";

const OWN_WORKTREE =
  'It ran on a worker, so its edits are saved as changes and are not in your files. Take them with "subagents apply".';

/** What a machine lends each of its tasks. */
export interface Host {
  name: string;
  manager: Manager;
  parent: Parent;
  runsPerWorker: number;
  /** Each is called when its run makes progress. */
  watchers: Map<string, () => void>;
}

export interface JobExecution extends Pick<BatchHeader, "keepGoing" | "retryFailed"> {
  request: RunRequest;
  terms: JobSpec;
  /** Where another machine left off. */
  checkpoint: Checkpoint | undefined;
  checkpoints: CheckpointStore;
  holder: string;
  snapshot: string;
  snapshotCheckout: SnapshotCheckout;
  trusted: boolean;
  limiter: RequestLimiter;
  redactor: Redactor;
  verifyCheck: VerifyCheck;
}

/** Resolves to whether the task needs no more from this machine. If it rejects, the machine is at fault. */
export async function executeJob(job: JobExecution, host: Host, signal: AbortSignal): Promise<boolean> {
  const { request, terms, snapshotCheckout, verifyCheck } = job;
  const trusted = host.parent.trusted && job.trusted;
  const parent = { ...host.parent, trusted, approved: trusted };
  const plan = await planFrom(request, terms, { parent, installation: host.manager.installation, snapshotCheckout });
  const admission = await verifyCheck.admit(plan, signal, job);
  if (!admission) return false;
  plan.origin.baseline = admission.baseline;
  let ended: RunRecord | undefined;
  const onEnd = (record: RunRecord): void => {
    ended = record;
  };
  return execute(plan, job, { ...host, parent }, signal, onEnd).finally(() => admission.end(ended));
}

async function execute(
  plan: Plan,
  job: JobExecution,
  host: Host,
  outer: AbortSignal,
  onEnd: (record: RunRecord) => void,
): Promise<boolean> {
  const { request, checkpoint, snapshotCheckout, limiter } = job;
  const { manager, parent, runsPerWorker } = host;
  const { store } = manager;
  // An ID of its own, since the starter or the last holder may share this store and this repository.
  const id = randomUUID();
  plan.origin.batch = {
    id: QUEUE_BATCH_ID,
    runId: id,
    runsPerWorker,
    resumes: !!checkpoint,
    retriesFailures: job.retryFailed,
  };
  if (checkpoint)
    await importCheckpoint(
      checkpoint,
      { own: { id, batch: QUEUE_BATCH_ID, cwd: snapshotCheckout.cwd }, request, ...snapshotCheckout },
      store,
    );

  await job.redactor.learn(plan, parent);
  const uploader = new CheckpointUploader(job);
  const fenced = new AbortController();
  const signal = AbortSignal.any([outer, fenced.signal]);
  const read = async (): Promise<StoredRun> => {
    const { record, value } = await manager.find(id);
    const noted = withWarning(record, record.changes && !request.worktree ? OWN_WORKTREE : undefined);
    const left =
      record.ignoredFiles && `The ignored files that it made are in ${record.ignoredFiles.directory} on ${host.name}.`;
    // Only the snapshot's files are the same on the starter.
    const filesRead = Object.entries(record.filesRead ?? {}).filter(
      ([path, version]) =>
        version !== NO_FILE && isInside(snapshotCheckout.repository.root, resolve(snapshotCheckout.cwd, path)),
    );
    return {
      record: { ...withWarning(noted, left), filesRead: Object.fromEntries(filesRead), machine: host.name },
      value,
    };
  };
  const send = async (run: () => Promise<StoredRun>, isFinal?: boolean): Promise<void> => {
    if (!(await uploader.send(run, isFinal))) fenced.abort();
  };
  // One that fails is made up for by the next, and the last one's failure is reported.
  const summary = (): Promise<void> => send(read).catch(ignore);
  // No request is made before the turn that it follows is safe.
  const paced: RequestLimiter = {
    ...limiter,
    send: (sendRequest, size, signal) =>
      unlessAborted(signal, summary()).then(() => limiter.send(sendRequest, size, signal)),
  };
  await manager.execute(plan, { ...parent, limiter: paced });
  host.watchers.set(id, summary);
  await manager.wait(id).finally(onAbort(signal, () => manager.stop(id).catch(ignore)));
  host.watchers.delete(id);

  const run = await read();
  onEnd(run.record);
  const { state, cause } = run.record;
  // Whether the verify command is at fault is for the starter to decide.
  const hasEnded = state === "stopped" || cause === "baseline" || !wasCutShort(run.record);
  // The signal that ends a worker may have killed the run's commands too. Without one, somebody here has stopped it.
  const isFinal = signal.aborted ? state === "completed" : hasEnded;
  try {
    await send(async () => run, isFinal);
  } catch (error) {
    if (signal.aborted) return false;
    const reason = `The run could not be sent back, since ${messageOf(error)}. It is still on ${host.name}, as ${id}.`;
    const bare = { ...run.record, state: "running" as const, checkout: undefined, transcriptPath: undefined };
    await send(async () => ({ record: settled(bare, endings.noWorktree(reason)) }), true);
    return true;
  }
  await removeLocalRun(run.record, store).catch(ignore);
  return isFinal || fenced.signal.aborted;
}
