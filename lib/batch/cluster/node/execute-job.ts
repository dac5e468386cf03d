// Executes one job on this node, and keeps its checkpoint on the server up to date.

import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import type { Plan } from "../../../config/plan.ts";
import type { Services } from "../../../domain/parent.ts";
import { type RunRecord, withWarning } from "../../../domain/record.ts";
import type { RunRequest } from "../../../domain/request.ts";
import { settled, wasCutShort } from "../../../domain/states.ts";
import { endings } from "../../../shared/endings.ts";
import { messageOf } from "../../../shared/errors.ts";
import { NO_FILE } from "../../../shared/file-version.ts";
import { isInside } from "../../../shared/paths.ts";
import type { StoredRun } from "../../../store/database/format.ts";
import type { TaskExecution, TaskRunner } from "../../task-runner.ts";
import { type Checkpoint, importCheckpoint } from "../checkpoint.ts";
import { CheckpointUploader, type UploaderOptions } from "../checkpoint-uploader.ts";
import { planFrom } from "../job-spec.ts";
import type { BatchHeader, JobSpec, QueueJob } from "../wire.ts";
import type { NodeContext } from "./context.ts";
import { QUEUE_BATCH_ID, removeLocalRun, type SnapshotWorktree } from "./snapshot-worktree.ts";

const OWN_WORKTREE =
  'It ran on a queue\'s node, so its edits are saved as changes and are not in your files. Take them with "subagents apply".';

export interface JobExecution extends UploaderOptions, Pick<BatchHeader, "trusted" | "keepGoing" | "retryFailed"> {
  request: RunRequest;
  check: QueueJob["check"];
  spec: JobSpec;
  /** Where another node left off. */
  checkpoint: Checkpoint | undefined;
  snapshotWorktree: SnapshotWorktree;
  runner: TaskRunner;
  budget: TaskExecution["budget"];
}

/** `done` also covers a job that another node has taken over. */
export type JobOutcome = "done" | "requeue";

/** A rejection is this node's fault, and not the job's. */
export async function executeJob(job: JobExecution, node: NodeContext, signal: AbortSignal): Promise<JobOutcome> {
  const trusted = node.parent.trusted && job.trusted;
  const parent = { ...node.parent, trusted, approved: trusted };
  const plan = await planFrom(job, job.spec, {
    parent,
    installation: node.manager.installation,
    snapshotWorktree: job.snapshotWorktree,
    cap: job.budget.cap(),
    sandbox: node.sandbox,
  });
  return new LocalRun(job, node, signal).execute(plan, parent);
}

/** The run that executes a job on this node. It is removed once the server has all of it. */
class LocalRun {
  /** Not the job's ID, since the coordinator or the last node may share this store and repository. */
  readonly #id = randomUUID();
  readonly #job: JobExecution;
  readonly #node: NodeContext;
  readonly #uploader: CheckpointUploader;
  /** Aborts when another node has taken the job over. */
  readonly #fenced = new AbortController();
  readonly #signal: AbortSignal;
  #hasWarnedOfUpload = false;

  constructor(job: JobExecution, node: NodeContext, signal: AbortSignal) {
    this.#job = job;
    this.#node = node;
    this.#uploader = new CheckpointUploader(job);
    this.#signal = AbortSignal.any([signal, this.#fenced.signal]);
  }

  async execute(plan: Plan, services: Services): Promise<JobOutcome> {
    const execution: TaskExecution = {
      ...this.#job,
      plan,
      services,
      claim: () => this.#claim(),
      // No request is made until the turn before it is safe on the server.
      beforeRequest: () => this.#uploadProgress(),
    };
    try {
      const run = await this.#job.runner.run(execution, this.#signal);
      if (!run) return "requeue";
    } finally {
      this.#node.onProgress.delete(this.#id);
    }
    return this.#sendBack();
  }

  async #claim(): ReturnType<TaskExecution["claim"]> {
    const {
      request,
      checkpoint,
      snapshotWorktree: { cwd, repository },
    } = this.#job;
    const own = { id: this.#id, batch: QUEUE_BATCH_ID, cwd };
    if (checkpoint) await importCheckpoint(checkpoint, { own, request, repository }, this.#node.manager);
    this.#node.onProgress.set(this.#id, () => this.#uploadProgress());
    return { id: this.#id, resumes: !!checkpoint };
  }

  /** Never rejects. The run goes on after a failure, since the next upload makes up for it. */
  async #uploadProgress(): Promise<void> {
    try {
      await this.#upload(() => this.#read(), { isFinal: false });
    } catch (error) {
      if (this.#hasWarnedOfUpload || this.#signal.aborted) return;
      this.#hasWarnedOfUpload = true;
      this.#node.log(
        `Warning: A checkpoint of run ${this.#id} could not be sent, since ${messageOf(error)}. If this node ends before another is sent, those turns are paid for again.`,
      );
    }
  }

  async #sendBack(): Promise<JobOutcome> {
    const { manager, log } = this.#node;
    const run = await this.#read();
    // The signal that shuts a node down may have killed the run's commands too, so only a completed run is final then.
    const isFinal = this.#signal.aborted ? run.record.state === "completed" : hasEnded(run.record);
    try {
      await this.#upload(async () => run, { isFinal });
    } catch (error) {
      if (this.#signal.aborted) return "requeue";
      await this.#reportNotSentBack(run.record, error);
      return "done";
    }
    await removeLocalRun(run.record, manager.store).catch((error) =>
      log(`Warning: Run ${this.#id} has been sent back, but could not be removed here: ${messageOf(error)}`),
    );
    return isFinal || this.#fenced.signal.aborted ? "done" : "requeue";
  }

  /** Fails the task with a record that has no transcript or changes, and says where those are. */
  async #reportNotSentBack(record: RunRecord, error: unknown): Promise<void> {
    const reason = `The run could not be sent back, since ${messageOf(error)}. It is still on ${this.#node.name}, as ${this.#id}.`;
    const bare = { ...record, state: "running" as const, checkout: undefined, transcriptPath: undefined };
    await this.#upload(async () => ({ record: settled(bare, endings.notSentBack(reason)) }), { isFinal: true });
  }

  async #upload(read: () => Promise<StoredRun>, options: { isFinal: boolean }): Promise<void> {
    if ((await this.#uploader.upload(read, options)) === "fenced") this.#fenced.abort();
  }

  async #read(): Promise<StoredRun> {
    const { record, value } = await this.#node.manager.find(this.#id);
    return { record: forCoordinator(record, this.#job, this.#node), value };
  }
}

/** Whether the run is the task's result, so that no other node should go on with it. */
function hasEnded(record: RunRecord): boolean {
  // The coordinator decides whether a failure like the baseline's is the verify command's fault.
  if (record.cause === "baseline") return true;
  // A set-up command that fails everywhere would otherwise go round the nodes for ever.
  if (record.cause === "machine") return true;
  return record.state === "stopped" || !wasCutShort(record);
}

/** Adds what the user needs to know about a run that was executed elsewhere. */
function forCoordinator(
  record: RunRecord,
  { request, snapshotWorktree }: JobExecution,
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
      version !== NO_FILE && isInside(snapshotWorktree.repository.root, resolve(snapshotWorktree.cwd, path)),
  );
  return { ...warnings.reduce(withWarning, record), filesRead: Object.fromEntries(shared), machine: name };
}
