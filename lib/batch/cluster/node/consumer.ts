import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job, UnrecoverableError, WaitingError, Worker } from "bullmq";
import { ignore, messageOf, SubagentError } from "../../../shared/errors.ts";
import { acquire } from "../../../shared/semaphore.ts";
import { mask } from "../../../shared/text/secrets.ts";
import { clip } from "../../../shared/text/wording.ts";
import { CostCap } from "../../budget/cost-cap.ts";
import { Throttle } from "../../budget/throttle.ts";
import { warmForBatch } from "../../run-batch.ts";
import { TaskRunner } from "../../task-runner.ts";
import { obtainCode } from "../code.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { QueueStatus, RemoteQueue } from "../redis/remote-queue.ts";
import { RedisSpending } from "../redis/spending.ts";
import { type BatchHeader, check, QueueJob } from "../wire.ts";
import type { NodeContext } from "./context.ts";
import { executeJob, type JobExecution, type JobOutcome } from "./execute-job.ts";
import { createSnapshotWorktree, QUEUE_BATCH_ID, type SnapshotWorktree } from "./snapshot-worktree.ts";

/** A dead node's job is free again when its lease has run out and BullMQ has next looked for stalled jobs. */
const LEASES = { lockDuration: 15_000, lockRenewTime: 4000, stalledInterval: 4000, runRetryDelay: 1000 };
/** A job that takes its node down must not go round all the nodes for ever. */
const MOST_STALLS = 8;
/** How long a node stays out of a batch. By then its key may have been corrected, or its provider may be back. */
const LEAVE_FOR_MS = 5 * 60_000;
const AWAIT_CODE_MS = 1000;
/** `NodeInfo` allows 2,000 characters, and `clip` adds a mark. */
const REASON_LIMIT = 1990;

/** Takes one batch's jobs for this node. */
export class QueueConsumer {
  readonly remoteQueue: RemoteQueue;
  readonly #node: NodeContext;
  readonly #spending: RedisSpending;
  readonly #cap: CostCap;
  #runner: TaskRunner;
  #status: QueueStatus | undefined;
  #left: { reason: string; until: number } | undefined;
  #snapshotWorktree: SnapshotWorktree | undefined;
  #preparing: Promise<void> | undefined;
  #isWaitingForCode = false;
  /** BullMQ's consumer. It is present while this node takes the batch's jobs. */
  #bullWorker: Worker | undefined;
  /** Each resolves when the jobs of an earlier `#bullWorker` have ended. */
  readonly #closingWorkers: Promise<void>[] = [];
  #stopping = new AbortController();

  constructor(remoteQueue: RemoteQueue, node: NodeContext) {
    this.remoteQueue = remoteQueue;
    this.#node = node;
    this.#spending = new RedisSpending(remoteQueue);
    this.#cap = new CostCap(this.#spending, {});
    this.#runner = this.#newRunner();
  }

  /** Why this node has left the batch, if it has. */
  get reasonForLeaving(): string | undefined {
    if (this.#left && performance.now() < this.#left.until) return this.#left.reason;
    return this.#node.manager.installation.outdated();
  }

  /** Whether the batch has jobs waiting that this node may take. */
  get hasJobs(): boolean {
    return this.#mayTakeJobs && !!this.#snapshotWorktree && !!this.#status?.waiting;
  }

  /** Reads the batch's status. Resolves to false if the batch has gone. */
  async refresh(): Promise<boolean> {
    try {
      this.#status = await this.remoteQueue.read();
      return !!this.#status;
    } catch (error) {
      this.#leave(error);
      return true;
    }
  }

  /** Starts or stops taking jobs, as the last status requires, with this many of the node's slots. */
  adjust(concurrency: number): void {
    if (!this.#status) return;
    const { header, waiting, active } = this.#status;
    this.#cap.limits = header;
    if (header.isRecalled) this.#stopping.abort();
    if (!this.#mayTakeJobs) this.#stopTaking();
    else if (this.#bullWorker) this.#bullWorker.concurrency = concurrency;
    else if (this.#snapshotWorktree) this.#startTaking(this.#snapshotWorktree, concurrency);
    else if (waiting + active > 0) this.#preparing ??= this.#prepare(header);
  }

  /** Returns the running jobs to the queue, and resolves when nothing of the batch is left on this node. */
  async close({ isBatchGone }: { isBatchGone: boolean }): Promise<void> {
    this.#stopTaking();
    this.#stopping.abort();
    await Promise.all([this.#preparing, ...this.#closingWorkers]);
    this.#runner.limiter.throttle.close();
    // BullMQ may have created a few keys again since the coordinator removed the batch.
    if (isBatchGone) await this.remoteQueue.remove();
    await Promise.all([this.remoteQueue.queue.close(), this.#snapshotWorktree?.remove()]);
  }

  get #mayTakeJobs(): boolean {
    if (!this.#status || this.reasonForLeaving) return false;
    return !this.#status.header.isRecalled && !this.#status.reached;
  }

  /** Fetches the coordinator's files and checks them out. */
  async #prepare(header: BatchHeader): Promise<void> {
    const { clone, manager, parent, concurrency, runsPerWorker, log } = this.#node;
    const { shortName } = this.remoteQueue;
    try {
      if (!(await obtainCode(clone, this.remoteQueue, header.snapshot))) {
        if (!this.#isWaitingForCode)
          log(`Waiting for the code of batch ${shortName}. If its coordinator has gone, run "git fetch" here.`);
        this.#isWaitingForCode = true;
        await sleep(AWAIT_CODE_MS);
        return;
      }
      warmForBatch(manager, parent, 1, { concurrency, runsPerWorker });
      this.#snapshotWorktree = await createSnapshotWorktree(clone, header, manager);
      log(`Working on batch ${shortName}.`);
    } catch (error) {
      this.#leave(error);
    } finally {
      this.#preparing = undefined;
    }
  }

  #startTaking(snapshotWorktree: SnapshotWorktree, concurrency: number): void {
    if (haltOf(this.#runner)) this.#runner = this.#newRunner();
    if (this.#stopping.signal.aborted) this.#stopping = new AbortController();
    const stopping = this.#stopping.signal;
    setMaxListeners(0, stopping);
    // BullMQ passes the third argument only to a function that declares it.
    const process = async (job: Job, token: string | undefined, leaseLost: AbortSignal | undefined): Promise<void> => {
      const signal = AbortSignal.any([stopping, leaseLost as AbortSignal]);
      const release = await acquire(this.#node.slots, signal);
      try {
        const mayRun = release && this.#bullWorker === worker;
        if (mayRun && (await this.#execute(job, snapshotWorktree, signal)) === "done") return;
      } finally {
        release?.();
      }
      // Otherwise this node would take the job straight back. `adjust` starts it again when it may.
      if (this.#bullWorker === worker) this.#stopTaking();
      // This fails if the lease has been lost or the batch removed. The job is then no longer this node's to return.
      await job.moveToWait(token).catch(ignore);
      throw new WaitingError();
    };
    const options = { ...this.remoteQueue.options, ...LEASES, concurrency, maxStalledCount: MOST_STALLS };
    const worker: Worker = new Worker(this.remoteQueue.name, process, options);
    // BullMQ repeats what fails, and `connect` reports a server that has gone.
    worker.on("error", ignore);
    worker.on("lockRenewalFailed", (ids) => {
      for (const id of ids) worker.cancelJob(id);
    });
    // The node that takes the job next releases its reservation too, so a failure here only delays that.
    worker.on("stalled", (id) => this.#releaseReservation(id).catch(ignore));
    this.#bullWorker = worker;
  }

  /** The jobs that are running go on. */
  #stopTaking(): void {
    if (!this.#bullWorker) return;
    this.#closingWorkers.push(this.#bullWorker.close());
    this.#bullWorker = undefined;
  }

  /** Frees the room under the cap that the job's last node had reserved. */
  async #releaseReservation(jobId: string): Promise<void> {
    await this.#spending.release(await new CheckpointStore(this.remoteQueue, jobId).holder());
  }

  /** It rejects, which fails the job, only if the job cannot be read. */
  async #execute(job: Job, snapshotWorktree: SnapshotWorktree, signal: AbortSignal): Promise<JobOutcome> {
    // BullMQ's own token cannot name this execution, since it is used again for the next job.
    const holder = randomUUID();
    const checkpoints = new CheckpointStore(this.remoteQueue, job.id as string);
    const runner = this.#runner;
    // The header is read anew for each job, since a later invocation of the batch may trust the project less.
    const header = this.#status?.header;
    try {
      const [lastHolder, isOurs] = await Promise.all([
        checkpoints.holder(),
        checkpoints.take(job.token as string, holder),
      ]);
      if (!isOurs || !header) return "requeue";
      await this.#spending.release(lastHolder);
      const task = await this.#read(job, checkpoints);
      if (task.checkpoint?.summary.isFinal) return "done";
      const own = { checkpoints, holder, budget: this.#cap.open(holder) };
      return await executeJob({ ...header, ...task, ...own, snapshotWorktree, runner }, this.#node, signal);
    } catch (error) {
      if (error instanceof UnrecoverableError) throw error;
      this.#leave(error);
      return "requeue";
    } finally {
      const halt = haltOf(runner);
      if (halt) this.#leave(halt);
    }
  }

  async #read(
    job: Job,
    checkpoints: CheckpointStore,
  ): Promise<Pick<JobExecution, "request" | "check" | "spec" | "checkpoint">> {
    try {
      const { terms: specName, ...task } = check(QueueJob, "a task", { ...job.data, id: job.id });
      return {
        request: task.request,
        check: task.check,
        spec: await this.remoteQueue.spec(specName),
        checkpoint: await checkpoints.read(),
      };
    } catch (error) {
      // Invalid data would be just as invalid on every other node.
      throw error instanceof SubagentError ? new UnrecoverableError(messageOf(error)) : error;
    }
  }

  #leave(error: unknown): void {
    const reason = clip(mask(messageOf(error)), REASON_LIMIT);
    if (!this.reasonForLeaving)
      this.#node.log(`Leaving batch ${this.remoteQueue.shortName} to the other nodes: ${reason}`);
    this.#left = { reason, until: performance.now() + LEAVE_FOR_MS };
    this.#stopTaking();
  }

  #newRunner(): TaskRunner {
    const { manager, concurrency, runsPerWorker } = this.#node;
    const throttle = new Throttle(concurrency, (ms) => this.#spending.pause(ms));
    return new TaskRunner(manager, QUEUE_BATCH_ID, runsPerWorker, throttle);
  }
}

function haltOf({ limiter, verifyCheck }: TaskRunner): SubagentError | undefined {
  return limiter.halt ?? verifyCheck.halt;
}
