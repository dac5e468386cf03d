import pLimit from "p-limit";
import * as v from "valibot";
import type { RunRequest } from "../../domain/request.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import { QueueJob } from "../wire.ts";
import { type Collected, collect, type Home } from "./import-result.ts";

const IMPORTS_AT_ONCE = 8;

interface Wanted {
  request: RunRequest;
  receive(collected: Collected, isGivenUp: boolean): void;
}

/** Takes runs off the queue. Those of tasks that have since been edited or removed are stored too, as they are paid for. */
export class ResultCollector {
  readonly #remoteQueue: RemoteQueue;
  readonly #home: Home;
  readonly #wanted = new Map<string, Wanted>();
  readonly #inTurn = pLimit(IMPORTS_AT_ONCE);

  constructor(remoteQueue: RemoteQueue, home: Home) {
    this.#remoteQueue = remoteQueue;
    this.#home = home;
  }

  /** Call it only once the job is on the queue, or that could come after its result has been taken, and run again. */
  expect({ id, request }: QueueJob, receive: Wanted["receive"]): void {
    this.#wanted.set(id, { request, receive });
  }

  /** Resolves to whether there were any. */
  async takeFinished(): Promise<boolean> {
    const ids = (await this.#remoteQueue.queue.getRanges(["completed", "failed"], 0, -1, true)).filter((id) =>
      this.#wanted.has(id),
    );
    await this.#takeAll(ids, true);
    return ids.length > 0;
  }

  /** Call it once every task is expected. A machine that has one of the others finds that it may no longer write. */
  async takeUnwanted(): Promise<void> {
    const ids = await this.#remoteQueue.queue.getRanges(["waiting", "active", "completed", "failed"], 0, -1);
    await this.#takeAll(
      ids.filter((id) => !this.#wanted.has(id)),
      false,
    );
  }

  /** Every run that has begun, as far as it has got. */
  async takeRest(): Promise<void> {
    await this.takeFinished();
    await this.#takeAll(await this.#remoteQueue.begunIds(), false);
  }

  /** It settles only when none is being written any more. */
  async #takeAll(ids: string[], isOver: boolean): Promise<void> {
    const taken = ids.map((id) => this.#inTurn(() => this.#take(id, isOver)));
    await Promise.allSettled(taken);
    await Promise.all(taken);
  }

  async #take(id: string, isOver: boolean): Promise<void> {
    const { queue } = this.#remoteQueue;
    const [job, wanted] = [await queue.getJob(id), this.#wanted.get(id)];
    const posted = v.safeParse(QueueJob, { ...job?.data, id });
    const request = wanted?.request ?? (posted.success ? posted.output.request : undefined);
    const failure = isOver ? job?.failedReason || "The queue has lost its result." : undefined;
    const collected = request && (await collect(this.#remoteQueue, { id, request, failure }, this.#home));
    // Were the journal to go first, a starter that died here would leave a task to be done from the start.
    await queue.remove(id);
    await new CheckpointStore(this.#remoteQueue, id).remove();
    this.#wanted.delete(id);
    if (collected) wanted?.receive(collected, isOver);
  }
}
