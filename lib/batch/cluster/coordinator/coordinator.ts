import type { Parent } from "../../../domain/parent.ts";
import { onAbort, within } from "../../../shared/async.ts";
import { ignore, SubagentError } from "../../../shared/errors.ts";
import type { Activity, Backend, BackendKind, BatchContext } from "../../backend.ts";
import { add, capReached } from "../../budget/estimator.ts";
import { cutOff, resultOf, type Task, type TaskResult, verificationOf } from "../../task.ts";
import { spentByClaims } from "../../tasks/claim.ts";
import { JobEvents } from "../redis/job-events.ts";
import type { QueueStatus } from "../redis/remote-queue.ts";
import { ResultCollector } from "./collector.ts";
import { type PreparedQueue, prepareQueue } from "./prepare.ts";
import { JobProducer } from "./producer.ts";

/** How often the batch's spending and its nodes are looked at. Results do not wait for this: they come as events. */
const STATUS_MS = 500;
/** How long the nodes have to return their jobs. A slower node has at least its last checkpoints on the server. */
const RECALL_MS = 10_000;
/** Closing waits for as long as the server answers a ping in this time. A frozen server closes no connection. */
const PING_MS = 2000;

type PendingTask = PromiseWithResolvers<TaskResult | undefined> & { task: Task };

export function queueBackend(url: string): BackendKind {
  return {
    isLocal: false,
    parentForPlanning: withNodesCredentials,
    open: async (context) => new Coordinator(await prepareQueue(url, context), context),
  };
}

/** The nodes have credentials of their own, so a task may name a model for which this machine has none. */
function withNodesCredentials({ models, ...parent }: Parent): Parent {
  const hasConfiguredAuth: Parent["models"]["hasConfiguredAuth"] = (model) =>
    models.hasConfiguredAuth(model) || !models.getAvailable().some(({ id }) => id === model.id);
  return { ...parent, models: Object.create(models, { hasConfiguredAuth: { value: hasConfiguredAuth } }) };
}

/** Puts all of a batch's tasks on the queue at once, so that they go on without this process, and collects the results. */
class Coordinator implements Backend {
  readonly concurrency: number;
  readonly warnings: string[];
  halt: SubagentError | undefined;
  readonly #prepared: PreparedQueue;
  readonly #context: BatchContext;
  readonly #producer: JobProducer;
  readonly #collector: ResultCollector;
  readonly #pending = new Set<PendingTask>();
  #events: JobEvents | undefined;
  #status: QueueStatus | undefined;
  #isEstimated: boolean;
  #hasAllTasks = false;
  #isOver = false;
  #collecting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #unsubscribe: (() => void) | undefined;

  constructor(prepared: PreparedQueue, context: BatchContext) {
    const { remoteQueue, clone } = prepared;
    const { manager, parent, batch, settings } = context;
    const { repository } = clone;
    this.#prepared = prepared;
    this.#context = context;
    // A streaming source may have no end, so only as many of its tasks are queued as can run.
    this.concurrency = settings.streaming ? context.concurrency : Number.POSITIVE_INFINITY;
    this.warnings = prepared.warnings;
    this.#status = prepared.status;
    this.#isEstimated = context.unrecorded.tokens > 0;
    this.#producer = new JobProducer(prepared, context);
    const { cwd, trusted, approved, sessionId } = parent;
    const own = {
      batch: batch.stored.id,
      cwd,
      trusted,
      approved,
      sessionId,
      verification: verificationOf(settings),
    };
    this.#collector = new ResultCollector(remoteQueue, { manager, repository, own });
  }

  activity(): Activity {
    const { settings, recorded, unrecorded } = this.#context;
    const { remoteQueue, nodeMonitor } = this.#prepared;
    const spent = this.#status?.spent ?? add({ ...recorded }, unrecorded);
    return {
      running: this.#isOver ? 0 : (this.#status?.active ?? 0),
      spent,
      isEstimated: this.#isEstimated,
      reached: capReached(spent, settings),
      isSlowed: !!this.#status?.isPaused,
      isHeld: !this.#isOver && !!this.#status?.isHeld,
      queue: { address: remoteQueue.server.address, nodes: nodeMonitor.nodes.length },
    };
  }

  async begin(): Promise<void> {
    await this.#prepared.publish(this.activity().spent);
    const events = new JobEvents(this.#prepared.remoteQueue);
    this.#events = events;
    this.#collecting = this.#collect(events)
      .then(() => this.#recall(events))
      .catch((error) => this.#end(({ reject }) => reject(error)));
  }

  execute(task: Task, signal: AbortSignal): Promise<TaskResult | undefined> {
    // Every task has the same signal, so one listener is enough.
    this.#unsubscribe ??= onAbort(signal, () => this.close());
    if (this.#isOver) return Promise.resolve(this.#withoutResult(task));
    const pending: PendingTask = { ...Promise.withResolvers(), task };
    this.#pending.add(pending);
    void this.#enqueue(pending);
    return pending.promise;
  }

  endOfTasks(): void {
    this.#hasAllTasks = true;
  }

  /** Stops the jobs, stores their progress here, and removes the batch from the server. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    const { queue, server } = this.#prepared.remoteQueue;
    this.#events?.wake();
    if (!(await this.#waitForRecall()))
      this.#context.notify(
        `The batch is still on ${server.address}, and its nodes go on. The same command collects it.`,
      );
    this.#end(({ resolve }) => resolve(undefined));
    this.#unsubscribe?.();
    this.#events?.close();
    server.redis.disconnect();
    // It has nothing left to send, and may complain that its connection has gone.
    await queue.close().catch(ignore);
  }

  /** Resolves to false if the server stops answering first. */
  async #waitForRecall(): Promise<boolean> {
    const { server } = this.#prepared.remoteQueue;
    const recalled = Promise.resolve(this.#collecting).then(() => true);
    while (!(await within(PING_MS, recalled))) {
      if (server.isRefusing()) return false;
      // A ping that fails counts as one that is not answered.
      const answer = await within(PING_MS, server.redis.ping().catch(ignore));
      if (!answer) return false;
    }
    return true;
  }

  #enqueue(pending: PendingTask): Promise<void> {
    const { task } = pending;
    return this.#producer
      .add(task, (job) =>
        this.#collector.expect(job, task, ({ run, isFinal }) => {
          this.#isEstimated ||= !!run.progress.accounting.estimated;
          task.unfinished = resultOf(task.key, run);
          if (!isFinal) return;
          this.#pending.delete(pending);
          pending.resolve(task.unfinished);
        }),
      )
      .catch(pending.reject);
  }

  /** Collects results until the batch is closed, halts, or reaches its cap. */
  async #collect(events: JobEvents): Promise<void> {
    const { remoteQueue, nodeMonitor, header } = this.#prepared;
    let statusAt = 0;
    let hasCollectedUnexpected = false;
    while (!this.#closing && !this.halt) {
      await events.next(STATUS_MS);
      await this.#collector.collectFinished();
      if (performance.now() - statusAt < STATUS_MS) continue;
      statusAt = performance.now();
      const { waiting, active } = await this.#readStatus();
      const reason = await nodeMonitor.check(remoteQueue, header.snapshot);
      if (reason) this.halt = new SubagentError("AGENT_FAILED", `no worker node can go on: ${reason}`);
      const isStillAdding = !this.#producer.isIdle || (!this.#hasAllTasks && !this.#context.settings.streaming);
      if (isStillAdding) continue;
      if (this.#hasAllTasks && !hasCollectedUnexpected) {
        await this.#collector.collectUnexpected();
        hasCollectedUnexpected = true;
      } else if (waiting + active === 0) {
        // A server that crashed may have lost its last jobs, so the pending tasks are added again. No result is
        // collected meanwhile, so no task can run twice.
        this.#producer.forgetSpecs();
        await Promise.all([...this.#pending].map((pending) => this.#enqueue(pending)));
      }
      // The requests in flight are paid for, so they are left to finish.
      if (this.activity().reached && !(await remoteQueue.hasLeases())) return;
    }
  }

  /** Has the nodes stop and return their jobs, stores each run as far as it has got, and removes the batch. */
  async #recall(events: JobEvents): Promise<void> {
    const { remoteQueue, header } = this.#prepared;
    const { batch } = this.#context;
    const added = this.#producer.close();
    await remoteQueue.setHeader({ ...header, isRecalled: true });
    await Promise.all([remoteQueue.queue.pause(), added]);
    const deadline = performance.now() + RECALL_MS;
    while ((await remoteQueue.hasLeases()) && performance.now() < deadline) await events.next(STATUS_MS);
    await this.#collector.collectAll();
    await this.#readStatus();
    const { spent: recorded } = await spentByClaims(batch.stored);
    const unrecorded = add({ ...this.activity().spent }, recorded, -1);
    batch.noteUnrecorded(unrecorded.tokens > 0 ? unrecorded : { cost: 0, tokens: 0 });
    await this.#prepared.remove();
    this.#end(({ resolve, task }) => resolve(this.#withoutResult(task)));
  }

  async #readStatus(): Promise<QueueStatus> {
    const { remoteQueue } = this.#prepared;
    const status = await remoteQueue.read();
    if (!status) {
      throw new SubagentError(
        "AGENT_FAILED",
        `The queue at ${remoteQueue.server.address} has lost the batch. Start it with --appendonly yes. The same command goes on from the results so far.`,
      );
    }
    this.#status = status;
    return status;
  }

  #withoutResult(task: Task): TaskResult | undefined {
    const { reached } = this.activity();
    return reached && !this.#closing ? cutOff(task, reached) : undefined;
  }

  #end(settle: (pending: PendingTask) => void): void {
    this.#isOver = true;
    void this.#producer.close();
    for (const pending of this.#pending) settle(pending);
    this.#pending.clear();
  }
}
