import pLimit from "p-limit";
import * as v from "valibot";
import type { RunRequest } from "../../../domain/request.ts";
import type { Task } from "../../task.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import { QueueJob } from "../wire.ts";
import { type ImportedRun, type ImportTarget, importResult } from "./import-result.ts";

const IMPORTS_AT_ONCE = 8;

interface ExpectedJob {
  request: RunRequest;
  task: Pick<Task, "verify" | "check" | "sandbox">;
  receive(imported: ImportedRun): void;
}

/** Moves runs from the server into the store, also those of tasks that were since edited or removed: they are paid for. */
export class ResultCollector {
  readonly #remoteQueue: RemoteQueue;
  readonly #target: ImportTarget;
  readonly #expected = new Map<string, ExpectedJob>();
  readonly #limit = pLimit(IMPORTS_AT_ONCE);

  constructor(remoteQueue: RemoteQueue, target: ImportTarget) {
    this.#remoteQueue = remoteQueue;
    this.#target = target;
  }

  /** Call it only after the job has been added. Otherwise an old result could be collected first, and the job run again. */
  expect({ id, request }: QueueJob, { verify, check, sandbox }: Task, receive: ExpectedJob["receive"]): void {
    this.#expected.set(id, { request, task: { verify, check, sandbox }, receive });
  }

  async collectFinished(): Promise<void> {
    const ended = await this.#remoteQueue.queue.getRanges(["completed", "failed"], 0, -1, true);
    const ids = ended.filter((id) => this.#expected.has(id));
    await this.#collectEach(ids, { hasJobEnded: true });
  }

  /** Removes the jobs of tasks that the batch no longer has. Call it once all of its tasks have been added. */
  async collectUnexpected(): Promise<void> {
    const ids = await this.#remoteQueue.queue.getRanges(["waiting", "active", "completed", "failed"], 0, -1);
    await this.#collectEach(
      ids.filter((id) => !this.#expected.has(id)),
      { hasJobEnded: false },
    );
  }

  /** Collects every run that has begun, finished or not. */
  async collectAll(): Promise<void> {
    await this.collectFinished();
    await this.#collectEach(await this.#remoteQueue.begunIds(), { hasJobEnded: false });
  }

  /** Even if one import fails, this settles only when all the others have. */
  async #collectEach(ids: string[], { hasJobEnded }: { hasJobEnded: boolean }): Promise<void> {
    const imports = ids.map((id) => this.#limit(() => this.#collectOne(id, hasJobEnded)));
    await Promise.allSettled(imports);
    await Promise.all(imports);
  }

  async #collectOne(id: string, hasJobEnded: boolean): Promise<void> {
    const { queue } = this.#remoteQueue;
    const job = await queue.getJob(id);
    const expected = this.#expected.get(id);
    const posted = v.safeParse(QueueJob, { ...job?.data, id });
    const request = expected?.request ?? (posted.success ? posted.output.request : undefined);
    const failure = hasJobEnded ? job?.failedReason || "The queue has lost its result." : undefined;
    const imported =
      request && (await importResult(this.#remoteQueue, { id, request, ...expected?.task, failure }, this.#target));
    // The job goes before its checkpoint. Otherwise a crash in between would make a node run it from the start.
    await queue.remove(id);
    await new CheckpointStore(this.#remoteQueue, id).remove();
    this.#expected.delete(id);
    if (imported) expected?.receive({ ...imported, isFinal: imported.isFinal || hasJobEnded });
  }
}
