import pLimit from "p-limit";
import * as v from "valibot";
import type { RunRequest } from "../../domain/request.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import { QueueJob } from "../wire.ts";
import { type ImportedRun, type ImportTarget, importResult } from "./import-result.ts";

const IMPORTS_AT_ONCE = 8;

interface ExpectedJob {
  request: RunRequest;
  receive(imported: ImportedRun, hasJobEnded: boolean): void;
}

/** Takes runs off the queue. Those of tasks that have since been edited or removed are stored too, as they are paid for. */
export class ResultCollector {
  readonly #remoteQueue: RemoteQueue;
  readonly #target: ImportTarget;
  readonly #expected = new Map<string, ExpectedJob>();
  readonly #limit = pLimit(IMPORTS_AT_ONCE);

  constructor(remoteQueue: RemoteQueue, target: ImportTarget) {
    this.#remoteQueue = remoteQueue;
    this.#target = target;
  }

  /** Call it only once the job is on the queue, or that could come after its result has been taken, and run again. */
  expect({ id, request }: QueueJob, receive: ExpectedJob["receive"]): void {
    this.#expected.set(id, { request, receive });
  }

  /** Resolves to whether there were any. */
  async collectFinished(): Promise<boolean> {
    const ids = (await this.#remoteQueue.queue.getRanges(["completed", "failed"], 0, -1, true)).filter((id) =>
      this.#expected.has(id),
    );
    await this.#collectEach(ids, true);
    return ids.length > 0;
  }

  /** Call it once every task is expected. A machine that has one of the others finds that it may no longer write. */
  async collectUnexpected(): Promise<void> {
    const ids = await this.#remoteQueue.queue.getRanges(["waiting", "active", "completed", "failed"], 0, -1);
    await this.#collectEach(
      ids.filter((id) => !this.#expected.has(id)),
      false,
    );
  }

  /** Every run that has begun, as far as it has got. */
  async collectAll(): Promise<void> {
    await this.collectFinished();
    await this.#collectEach(await this.#remoteQueue.begunIds(), false);
  }

  /** It settles only when none is being written any more. */
  async #collectEach(ids: string[], hasJobEnded: boolean): Promise<void> {
    const taken = ids.map((id) => this.#limit(() => this.#collectOne(id, hasJobEnded)));
    await Promise.allSettled(taken);
    await Promise.all(taken);
  }

  async #collectOne(id: string, hasJobEnded: boolean): Promise<void> {
    const { queue } = this.#remoteQueue;
    const [job, expected] = [await queue.getJob(id), this.#expected.get(id)];
    const posted = v.safeParse(QueueJob, { ...job?.data, id });
    const request = expected?.request ?? (posted.success ? posted.output.request : undefined);
    const failure = hasJobEnded ? job?.failedReason || "The queue has lost its result." : undefined;
    const imported = request && (await importResult(this.#remoteQueue, { id, request, failure }, this.#target));
    // Were the journal to go first, a starter that died here would leave a task to be done from the start.
    await queue.remove(id);
    await new CheckpointStore(this.#remoteQueue, id).remove();
    this.#expected.delete(id);
    if (imported) expected?.receive(imported, hasJobEnded);
  }
}
