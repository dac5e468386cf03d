import { setTimeout as sleep } from "node:timers/promises";
import type { Activity, Backend, BatchContext } from "../../batch/backend.ts";
import { add, capReached } from "../../batch/budget/estimator.ts";
import { cutOff, resultOf, type Task, type TaskResult, verificationOf } from "../../batch/task.ts";
import type { Parent } from "../../domain/parent.ts";
import { onAbort, within } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import type { QueueStatus } from "../redis/remote-queue.ts";
import { ResultCollector } from "./collector.ts";
import { type PreparedQueue, prepareQueue } from "./prepare.ts";
import { JobProducer } from "./producer.ts";

const POLL_MS = 50;
const LOOK_MS = 500;
/** A machine that takes longer to hand its tasks back has at least their last checkpoints on the server. */
const RECALL_MS = 10_000;
/** A stop waits for as long as the server answers. One that is frozen or cut off closes no connection. */
const ANSWER_MS = 2000;

type Unsettled = PromiseWithResolvers<TaskResult | undefined> & { task: Task };

/** The machines have credentials of their own, so a model will do for which this one has none. */
export function asPlanner({ models, ...parent }: Parent): Parent {
  const value: Parent["models"]["hasConfiguredAuth"] = (model) =>
    models.hasConfiguredAuth(model) || !models.getAvailable().some(({ id }) => id === model.id);
  return { ...parent, models: Object.create(models, { hasConfiguredAuth: { value } }) };
}

export async function openQueue(url: string, context: BatchContext): Promise<Backend> {
  return new Coordinator(await prepareQueue(url, context), context);
}

/** Puts all of a batch's tasks on the queue at once, so that they go on without this process, and collects them. */
class Coordinator implements Backend {
  readonly width: number;
  readonly warnings: string[];
  halt: SubagentError | undefined;
  readonly #prepared: PreparedQueue;
  readonly #context: BatchContext;
  readonly #producer: JobProducer;
  readonly #collector: ResultCollector;
  readonly #unsettled = new Set<Unsettled>();
  #status: QueueStatus | undefined;
  #isEstimated: boolean;
  #hasAll = false;
  #isOver = false;
  #watching: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #forgetSignal: (() => void) | undefined;

  constructor(prepared: PreparedQueue, context: BatchContext) {
    const { remoteQueue, clone, header } = prepared;
    const { manager, parent, queue, settings } = context;
    const { repository } = clone;
    this.#prepared = prepared;
    this.#context = context;
    // A source that streams may have no end.
    this.width = settings.streaming ? context.concurrency : Number.POSITIVE_INFINITY;
    this.warnings = prepared.warnings;
    this.#status = prepared.status;
    this.#isEstimated = context.unrecorded.tokens > 0;
    this.#producer = new JobProducer(remoteQueue, context, { root: repository.root, snapshot: header.snapshot });
    const { cwd, trusted, approved, sessionId } = parent;
    const own = { batch: queue.id, cwd, trusted, approved, sessionId, verification: verificationOf(settings) };
    this.#collector = new ResultCollector(remoteQueue, { manager, repository, own });
  }

  activity(): Activity {
    const { settings, recorded, unrecorded } = this.#context;
    const spent = this.#status?.spent ?? add({ ...recorded }, unrecorded);
    return {
      running: this.#isOver ? 0 : (this.#status?.active ?? 0),
      spent,
      isEstimated: this.#isEstimated,
      reached: capReached(spent, settings),
      isSlowed: !!this.#status?.isPaused,
      queue: { address: this.#prepared.remoteQueue.server.address, workers: this.#prepared.nodeMonitor.workers.length },
    };
  }

  async begin(): Promise<void> {
    await this.#prepared.carryOut(this.activity().spent);
    this.#watching = this.#watch().catch((error) => this.#end(({ reject }) => reject(error)));
  }

  perform(task: Task, signal: AbortSignal): Promise<TaskResult | undefined> {
    // Every task has the same signal.
    this.#forgetSignal ??= onAbort(signal, () => this.close());
    if (this.#isOver) return Promise.resolve(this.#withoutResult(task));
    const entry: Unsettled = { ...Promise.withResolvers(), task };
    this.#unsettled.add(entry);
    void this.#post(entry);
    return entry.promise;
  }

  seal(): void {
    this.#hasAll = true;
  }

  /** Calls the tasks back, as far as they have got, and takes the batch off the queue. */
  close(): Promise<void> {
    const { remoteQueue } = this.#prepared;
    const { redis, address } = remoteQueue.server;
    this.#closing ??= (async () => {
      const watched = Promise.resolve(this.#watching).then(() => true);
      while (!(await within(ANSWER_MS, watched))) {
        if (await within(ANSWER_MS, redis.ping().catch(ignore))) continue;
        this.#context.tell(`The batch is still on ${address}, and its workers go on. The same command collects it.`);
        break;
      }
      this.#end(({ resolve }) => resolve(undefined));
      this.#forgetSignal?.();
      redis.disconnect();
      await remoteQueue.queue.close().catch(ignore);
    })();
    return this.#closing;
  }

  #post(entry: Unsettled): Promise<void> {
    const { task } = entry;
    return this.#producer
      .post(task, (job) =>
        this.#collector.expect(job, ({ run, isFinal }, isGivenUp) => {
          this.#isEstimated ||= !!run.progress.accounting.estimated;
          task.unfinished = resultOf(task.key, run);
          if ((isFinal || isGivenUp) && this.#unsettled.delete(entry)) entry.resolve(task.unfinished);
        }),
      )
      .catch(entry.reject);
  }

  async #watch(): Promise<void> {
    const { remoteQueue, nodeMonitor, header } = this.#prepared;
    let [lookedAt, hasSorted] = [0, false];
    while (!this.#closing && !this.halt) {
      if (!(await this.#collector.takeFinished())) await sleep(POLL_MS);
      if (performance.now() - lookedAt < LOOK_MS) continue;
      lookedAt = performance.now();
      const { waiting, active } = await this.#refresh();
      const reason = await nodeMonitor.look(remoteQueue, header.snapshot);
      if (reason) this.halt = new SubagentError("AGENT_FAILED", `no worker can go on: ${reason}`);
      if (!this.#producer.isEmpty || !(this.#hasAll || this.#context.settings.streaming)) continue;
      if (this.#hasAll && !hasSorted) {
        await this.#collector.takeUnwanted();
        hasSorted = true;
      } else if (waiting + active === 0) {
        // A server that crashed may have lost its last jobs. None is collected meanwhile, so none can run twice.
        this.#producer.forgetTerms();
        await Promise.all([...this.#unsettled].map((entry) => this.#post(entry)));
      }
      // The requests in flight are paid for, so they are left to finish.
      if (this.activity().reached && !(await remoteQueue.isHeld())) break;
    }
    await this.#recall();
  }

  async #recall(): Promise<void> {
    const { remoteQueue, header } = this.#prepared;
    const { queue } = this.#context;
    this.#producer.close();
    await remoteQueue.setHeader({ ...header, isRecalled: true });
    await remoteQueue.queue.pause();
    const deadline = performance.now() + RECALL_MS;
    while (!this.#producer.isEmpty || ((await remoteQueue.isHeld()) && performance.now() < deadline))
      await sleep(POLL_MS);
    await this.#collector.takeRest();
    await this.#refresh();
    const unrecorded = add({ ...this.activity().spent }, await queue.recorded(), -1);
    queue.noteUnrecorded(unrecorded.tokens > 0 ? unrecorded : { cost: 0, tokens: 0 });
    await remoteQueue.remove();
    await queue.notePosting(undefined);
    this.#end(({ resolve, task }) => resolve(this.#withoutResult(task)));
  }

  async #refresh(): Promise<QueueStatus> {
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

  #end(settle: (entry: Unsettled) => void): void {
    this.#isOver = true;
    this.#producer.close();
    for (const entry of this.#unsettled) settle(entry);
    this.#unsettled.clear();
  }
}
