import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job as BullJob, UnrecoverableError, WaitingError, Worker } from "bullmq";
import { BatchLimiter } from "../../batch/budget/limiter.ts";
import { Throttle } from "../../batch/budget/throttle.ts";
import { VerifyCheck } from "../../batch/verify-check.ts";
import { ignore, messageOf, SubagentError } from "../../shared/errors.ts";
import type { Turnstile } from "../../shared/semaphore.ts";
import { clip } from "../../text/wording.ts";
import { type Clone, obtainCode } from "../code.ts";
import { Redactor } from "../redactor.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { QueueStatus, RemoteQueue } from "../redis/remote-queue.ts";
import { SharedCap } from "../redis/spending.ts";
import { type BatchHeader, check, QueueJob } from "../wire.ts";
import { executeJob, type Host, type JobExecution } from "./execute-job.ts";
import { checkOutSnapshot, QUEUE_BATCH_ID, type SnapshotCheckout } from "./snapshot-checkout.ts";

/** A dead machine's task is free again after the lease and one look for stalled jobs. */
const LEASES = { lockDuration: 15_000, lockRenewTime: 4000, stalledInterval: 4000, runRetryDelay: 1000 };
/** A task that takes its machine down must not go round all of them for ever. */
const MOST_STALLS = 8;
/** A key may be mended, and a provider may come back. */
const TRY_AGAIN_MS = 5 * 60_000;
const AWAIT_CODE_MS = 1000;
const REASON_LIMIT = 1990;

export interface NodeContext extends Host {
  clone: Clone;
  concurrency: number;
  /** Bounds the tasks of all its batches together. */
  slots: Turnstile;
  say(text: string): void;
}

/** One machine's service to one batch. */
export class QueueConsumer {
  readonly remoteQueue: RemoteQueue;
  readonly #node: NodeContext;
  readonly #cap: SharedCap;
  readonly #redactor = new Redactor();
  #batchLimiter: BatchLimiter;
  #verifyCheck: VerifyCheck;
  #status: QueueStatus | undefined;
  #out: { reason: string; until: number } | undefined;
  #snapshotCheckout: SnapshotCheckout | undefined;
  #preparing: Promise<void> | undefined;
  #lackedCode = false;
  /** Present while it takes tasks. */
  #worker: Worker | undefined;
  /** Resolves when the earlier workers have no tasks left. */
  #rested: Promise<unknown> = Promise.resolve();
  #stopping = new AbortController();

  constructor(remoteQueue: RemoteQueue, node: NodeContext) {
    this.remoteQueue = remoteQueue;
    this.#node = node;
    this.#cap = new SharedCap(remoteQueue);
    this.#batchLimiter = this.#newPacing();
    this.#verifyCheck = this.#newVerifyCheck();
  }

  /** Why this machine has taken itself out of the batch, if it has. */
  get out(): string | undefined {
    if (this.#out && performance.now() < this.#out.until) return this.#out.reason;
    return this.#node.manager.installation.outdated();
  }

  /** Whether it has tasks waiting that this machine may take. */
  get isWanted(): boolean {
    return this.#isOpen && !!this.#snapshotCheckout && !!this.#status?.waiting;
  }

  /** Resolves to false if the batch has gone. */
  async look(): Promise<boolean> {
    try {
      this.#status = await this.remoteQueue.read();
      return !!this.#status;
    } catch (error) {
      this.#takeOut(error);
      return true;
    }
  }

  /** Acts on the last look, with this many of the machine's slots. */
  follow(share: number): void {
    if (!this.#status) return;
    const { header, waiting, active } = this.#status;
    this.#cap.limits = header;
    if (header.isRecalled) this.#stopping.abort();
    if (!this.#isOpen) this.#rest();
    else if (this.#worker) this.#worker.concurrency = share;
    else if (this.#snapshotCheckout) this.#work(this.#snapshotCheckout, share);
    else if (waiting + active > 0) this.#preparing ??= this.#prepare(header);
  }

  /** Hands its tasks back, and resolves when nothing of the batch is left here. */
  async end(isGone: boolean): Promise<void> {
    this.#rest();
    this.#stopping.abort();
    await Promise.all([this.#preparing, this.#rested]);
    this.#batchLimiter.throttle.close();
    // BullMQ may have made a key or two again since.
    if (isGone) await this.remoteQueue.remove();
    await Promise.all([this.remoteQueue.queue.close(), this.#snapshotCheckout?.remove()]);
  }

  get #isOpen(): boolean {
    return !!this.#status && !this.#status.header.isRecalled && !this.#status.reached && !this.out;
  }

  async #prepare(header: BatchHeader): Promise<void> {
    const { clone, manager, parent, runsPerWorker, say } = this.#node;
    try {
      if (!(await obtainCode(clone, this.remoteQueue, header.snapshot))) {
        if (!this.#lackedCode)
          say(
            `Waiting for the code of batch ${this.remoteQueue.shortName}. If its starter has gone, run "git fetch" here.`,
          );
        this.#lackedCode = true;
        return await sleep(AWAIT_CODE_MS);
      }
      manager.warm(1, parent, { runsPerWorker });
      this.#snapshotCheckout = await checkOutSnapshot(clone, header, manager.store);
      say(`Working on batch ${this.remoteQueue.shortName}.`);
    } catch (error) {
      this.#takeOut(error);
    } finally {
      this.#preparing = undefined;
    }
  }

  #work(snapshotCheckout: SnapshotCheckout, concurrency: number): void {
    if (this.#batchLimiter.halt) this.#batchLimiter = this.#newPacing();
    if (this.#verifyCheck.halt) this.#verifyCheck = this.#newVerifyCheck();
    if (this.#stopping.signal.aborted) this.#stopping = new AbortController();
    const { slots } = this.#node;
    const stopping = this.#stopping.signal;
    setMaxListeners(0, stopping);
    // BullMQ gives the third argument only to a function that names it.
    const process = async (lease: BullJob, token: string | undefined, lost: AbortSignal | undefined): Promise<void> => {
      const signal = AbortSignal.any([stopping, lost as AbortSignal]);
      if (await slots.enter(signal)) {
        try {
          if (this.#worker === worker && (await this.#take(lease, snapshotCheckout, signal))) return;
        } finally {
          slots.leave();
        }
      }
      // Or this machine would take the task straight back. It starts again when it next finds that it may.
      if (this.#worker === worker) this.#rest();
      await lease.moveToWait(token).catch(ignore);
      throw new WaitingError();
    };
    const options = { ...this.remoteQueue.options, ...LEASES, concurrency, maxStalledCount: MOST_STALLS };
    const worker: Worker = new Worker(this.remoteQueue.name, process, options)
      .on("error", ignore)
      .on("lockRenewalFailed", (ids) => ids.map((id) => worker.cancelJob(id)))
      .on("stalled", (id) =>
        new CheckpointStore(this.remoteQueue, id)
          .holder()
          .then((holder) => this.#cap.release(holder))
          .catch(ignore),
      );
    this.#worker = worker;
  }

  /** Resolves to false if the task is to go back to the queue. Only a task that cannot be read fails here. */
  async #take(lease: BullJob, snapshotCheckout: SnapshotCheckout, signal: AbortSignal): Promise<boolean> {
    // Not the lease's token, which BullMQ uses again for the next job.
    const holder = randomUUID();
    const checkpoints = new CheckpointStore(this.remoteQueue, lease.id as string);
    const read = async (): Promise<Pick<JobExecution, "request" | "terms" | "checkpoint">> => {
      const { request, terms } = check(QueueJob, "a task", { ...lease.data, id: lease.id });
      return { request, terms: await this.remoteQueue.terms(terms), checkpoint: await checkpoints.read() };
    };
    const [batchLimiter, verifyCheck] = [this.#batchLimiter, this.#verifyCheck];
    // Today's, since a later sitting may trust the project less.
    const header = this.#status?.header;
    try {
      const [lastHolder, isOurs] = await Promise.all([
        checkpoints.holder(),
        checkpoints.take(lease.token as string, holder),
      ]);
      if (!isOurs || !header) return false;
      await this.#cap.release(lastHolder);
      const task = await read().catch((error) =>
        Promise.reject(error instanceof SubagentError ? new UnrecoverableError(messageOf(error)) : error),
      );
      if (task.checkpoint?.summary.isFinal) return true;
      const limiter = batchLimiter.forTask(this.#cap.open(holder));
      const job = {
        ...header,
        ...task,
        snapshotCheckout,
        checkpoints,
        holder,
        limiter,
        redactor: this.#redactor,
        verifyCheck,
      };
      return await executeJob(job, this.#node, signal);
    } catch (error) {
      if (error instanceof UnrecoverableError) throw error;
      this.#takeOut(error);
      return false;
    } finally {
      const halt = batchLimiter.halt ?? verifyCheck.halt;
      if (halt) this.#takeOut(halt);
    }
  }

  #takeOut(error: unknown): void {
    const reason = clip(this.#redactor.redact(messageOf(error)), REASON_LIMIT);
    if (!this.out) this.#node.say(`Leaving batch ${this.remoteQueue.shortName} to the other workers: ${reason}`);
    this.#out = { reason, until: performance.now() + TRY_AGAIN_MS };
    this.#rest();
  }

  /** Takes no more tasks. Those that it has go on. */
  #rest(): void {
    if (this.#worker) this.#rested = Promise.all([this.#rested, this.#worker.close()]).then(ignore);
    this.#worker = undefined;
  }

  #newVerifyCheck(): VerifyCheck {
    const { manager, parent: services, runsPerWorker } = this.#node;
    return new VerifyCheck({ manager, services, runsPerWorker, batchId: QUEUE_BATCH_ID });
  }

  #newPacing(): BatchLimiter {
    return new BatchLimiter(new Throttle(this.#node.concurrency, (ms) => this.#cap.pause(ms)));
  }
}
