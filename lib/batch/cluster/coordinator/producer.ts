import { isDeepStrictEqual } from "node:util";
import PQueue from "p-queue";
import type { Plan } from "../../../config/plan.ts";
import { learnKeys } from "../../../pi/learn-keys.ts";
import { messageOf, SubagentError } from "../../../shared/errors.ts";
import type { StoredRun } from "../../../store/database/format.ts";
import type { BatchContext } from "../../backend.ts";
import type { Task } from "../../task.ts";
import { CheckpointUploader } from "../checkpoint-uploader.ts";
import { jobSpecOf } from "../job-spec.ts";
import { CheckpointStore, COORDINATOR } from "../redis/checkpoint-store.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import { type JobSpec, type QueueJob, VERSION } from "../wire.ts";
import type { PreparedQueue } from "./prepare.ts";

const ADDS_AT_ONCE = 64;

/** Turns tasks into jobs on the queue. Adding a task whose job is there already changes nothing. */
export class JobProducer {
  readonly #remoteQueue: RemoteQueue;
  readonly #context: BatchContext;
  readonly #code: { root: string; snapshot: string };
  /** Whether an earlier invocation left jobs on the queue. */
  readonly #isResumed: boolean;
  readonly #adding = new PQueue({ concurrency: ADDS_AT_ONCE });
  /** The name under which each plan's job spec is stored. Tasks with the same options share a `session`. */
  readonly #specNames = new Map<Plan["session"], Promise<string>>();
  #hasWarnedOfDepth = false;
  #isClosed = false;

  constructor({ remoteQueue, clone, header, status }: PreparedQueue, context: BatchContext) {
    this.#remoteQueue = remoteQueue;
    this.#context = context;
    this.#isResumed = !!status;
    this.#code = { root: clone.repository.root, snapshot: header.snapshot };
  }

  get isIdle(): boolean {
    return this.#adding.size + this.#adding.pending === 0;
  }

  /** `onAdded` is called before the producer counts as idle, and never for a task that was waiting when it closed. */
  add(task: Task, onAdded: (job: QueueJob) => void): Promise<void> {
    return this.#adding.add(async () => {
      if (this.#isClosed) return;
      const { taskList, planner } = this.#context;
      const plan = await planner.planFor({ label: task.name, ...task.request }, task.check);
      const [id, specName] = await Promise.all([taskList.claim(task), this.#specNameOf(plan)]);
      const data = { version: VERSION, request: plan.request, check: task.check, terms: specName } as const;
      if (await this.#isQueuedWithOtherLimits(id, specName)) {
        onAdded({ ...data, id });
        const reason = `Task ${task.key} was queued with another sandbox, budget or set of tools than it has now, so the batch has stopped. The same command goes on from there, with the new limits.`;
        throw new SubagentError("AGENT_FAILED", reason);
      }
      if (task.unfinished) await this.#uploadEarlierTurns(id, task, specName);
      await this.#remoteQueue.queue.add("task", data, { jobId: id });
      onAdded({ ...data, id });
    });
  }

  /** Makes later jobs store their specs again, for a server that may have lost them. */
  forgetSpecs(): void {
    this.#specNames.clear();
  }

  /** Adds no more jobs. Resolves when the ones that were being added are on the queue. */
  close(): Promise<void> {
    this.#isClosed = true;
    return this.#adding.onIdle();
  }

  #specNameOf(plan: Plan): Promise<string> {
    if (plan.settings.maxDepth > 1 && !this.#hasWarnedOfDepth) {
      this.#context.notify("Warning: maxDepth is 1 on a queue's nodes.");
      this.#hasWarnedOfDepth = true;
    }
    const name = this.#specNames.get(plan.session) ?? this.#addSpec(plan);
    this.#specNames.set(plan.session, name);
    return name;
  }

  async #addSpec(plan: Plan): Promise<string> {
    const { manager, parent } = this.#context;
    await learnKeys(manager.installation, parent.models, [plan.session.model]);
    return this.#remoteQueue.addSpec(jobSpecOf(plan, this.#code.root));
  }

  /** A node reads a job's spec only when it takes the job, so new limits cannot reach one that is on the queue. */
  async #isQueuedWithOtherLimits(id: string, specName: string): Promise<boolean> {
    const job = this.#isResumed ? await this.#remoteQueue.queue.getJob(id) : undefined;
    if (!job || job.finishedOn || job.data.terms === specName) return false;
    const [then, now] = await Promise.all(
      [job.data.terms, specName].map((name) => this.#remoteQueue.spec(name).then(limitsOf)),
    );
    return !isDeepStrictEqual(then, now);
  }

  async #uploadEarlierTurns(id: string, { key, check }: Task, specName: string): Promise<void> {
    const { queue } = this.#remoteQueue;
    const checkpoints = new CheckpointStore(this.#remoteQueue, id);
    // A job that is still there with another spec or check is removed, or its answer would pass for one under today's settings.
    const job = await queue.getJob(id);
    if (job && (job.data.terms !== specName || !isDeepStrictEqual(job.data.check, check)))
      await Promise.all([queue.remove(id), checkpoints.remove()]);
    const uploader = new CheckpointUploader({
      checkpoints,
      holder: COORDINATOR,
      snapshot: this.#code.snapshot,
    });
    const read = async (): Promise<StoredRun> => {
      const run = await this.#context.manager.find(id);
      if (run.record.dueRuns) throw new Error("it is waiting for subagents of its own");
      return run;
    };
    await uploader.upload(read).catch((cause) => {
      const reason = `Task ${key} cannot go on elsewhere, since ${messageOf(cause)}. Finish it without --queue.`;
      throw new SubagentError("AGENT_FAILED", reason, { cause });
    });
  }
}

function limitsOf({ tools, selectors, settings }: JobSpec): unknown[] {
  return [tools, selectors, settings.sandbox, settings.budget, settings.scopes];
}
