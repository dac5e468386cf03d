import { setTimeout as sleep } from "node:timers/promises";
import { ignore, SubagentError } from "../../../protocol/errors.ts";
import { onAbort, within } from "../../../protocol/waiting.ts";
import type { Parent } from "../../shapes/parent.ts";
import { add, capReached } from "../quotes.ts";
import { cutOff, resultOf, type Task, type TaskResult, verificationOf } from "../task.ts";
import type { Activity, Occasion, Venue } from "../venue.ts";
import { Inbox } from "./inbox.ts";
import { type Opening, prepareOpening } from "./opening.ts";
import { Outbox } from "./outbox.ts";
import type { Standing } from "./posting.ts";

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

export async function openQueue(url: string, occasion: Occasion): Promise<Venue> {
  return new Starter(await prepareOpening(url, occasion), occasion);
}

/** Puts all of a batch's tasks on the queue at once, so that they go on without this process, and collects them. */
class Starter implements Venue {
  readonly width: number;
  readonly warnings: string[];
  halt: SubagentError | undefined;
  readonly #opening: Opening;
  readonly #occasion: Occasion;
  readonly #outbox: Outbox;
  readonly #inbox: Inbox;
  readonly #unsettled = new Set<Unsettled>();
  #standing: Standing | undefined;
  #isEstimated: boolean;
  #hasAll = false;
  #isOver = false;
  #watching: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #forgetSignal: (() => void) | undefined;

  constructor(opening: Opening, occasion: Occasion) {
    const { posting, clone, header } = opening;
    const { manager, parent, queue, settings } = occasion;
    const { repository } = clone;
    this.#opening = opening;
    this.#occasion = occasion;
    // A source that streams may have no end.
    this.width = settings.streaming ? occasion.concurrency : Number.POSITIVE_INFINITY;
    this.warnings = opening.warnings;
    this.#standing = opening.standing;
    this.#isEstimated = occasion.unrecorded.tokens > 0;
    this.#outbox = new Outbox(posting, occasion, { root: repository.root, snapshot: header.snapshot });
    const { cwd, trusted, approved, sessionId } = parent;
    const own = { batch: queue.id, cwd, trusted, approved, sessionId, verification: verificationOf(settings) };
    this.#inbox = new Inbox(posting, { manager, repository, own });
  }

  activity(): Activity {
    const { settings, recorded, unrecorded } = this.#occasion;
    const spent = this.#standing?.spent ?? add({ ...recorded }, unrecorded);
    return {
      running: this.#isOver ? 0 : (this.#standing?.active ?? 0),
      spent,
      isEstimated: this.#isEstimated,
      reached: capReached(spent, settings),
      isSlowed: !!this.#standing?.isPaused,
      queue: { address: this.#opening.posting.server.address, workers: this.#opening.lookout.workers.length },
    };
  }

  async begin(): Promise<void> {
    await this.#opening.carryOut(this.activity().spent);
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
    const { posting } = this.#opening;
    const { redis, address } = posting.server;
    this.#closing ??= (async () => {
      const watched = Promise.resolve(this.#watching).then(() => true);
      while (!(await within(ANSWER_MS, watched))) {
        if (await within(ANSWER_MS, redis.ping().catch(ignore))) continue;
        this.#occasion.tell(`The batch is still on ${address}, and its workers go on. The same command collects it.`);
        break;
      }
      this.#end(({ resolve }) => resolve(undefined));
      this.#forgetSignal?.();
      redis.disconnect();
      await posting.queue.close().catch(ignore);
    })();
    return this.#closing;
  }

  #post(entry: Unsettled): Promise<void> {
    const { task } = entry;
    return this.#outbox
      .post(task, (job) =>
        this.#inbox.expect(job, ({ run, isFinal }, isGivenUp) => {
          this.#isEstimated ||= !!run.progress.accounting.estimated;
          task.unfinished = resultOf(task.key, run);
          if ((isFinal || isGivenUp) && this.#unsettled.delete(entry)) entry.resolve(task.unfinished);
        }),
      )
      .catch(entry.reject);
  }

  async #watch(): Promise<void> {
    const { posting, lookout, header } = this.#opening;
    let [lookedAt, hasSorted] = [0, false];
    while (!this.#closing && !this.halt) {
      if (!(await this.#inbox.takeFinished())) await sleep(POLL_MS);
      if (performance.now() - lookedAt < LOOK_MS) continue;
      lookedAt = performance.now();
      const { waiting, active } = await this.#refresh();
      const reason = await lookout.look(posting, header.snapshot);
      if (reason) this.halt = new SubagentError("AGENT_FAILED", `no worker can go on: ${reason}`);
      if (!this.#outbox.isEmpty || !(this.#hasAll || this.#occasion.settings.streaming)) continue;
      if (this.#hasAll && !hasSorted) {
        await this.#inbox.takeUnwanted();
        hasSorted = true;
      } else if (waiting + active === 0) {
        // A server that crashed may have lost its last jobs. None is collected meanwhile, so none can run twice.
        this.#outbox.forgetTerms();
        await Promise.all([...this.#unsettled].map((entry) => this.#post(entry)));
      }
      // The requests in flight are paid for, so they are left to finish.
      if (this.activity().reached && !(await posting.isHeld())) break;
    }
    await this.#recall();
  }

  async #recall(): Promise<void> {
    const { posting, header } = this.#opening;
    const { queue } = this.#occasion;
    this.#outbox.close();
    await posting.setHeader({ ...header, isRecalled: true });
    await posting.queue.pause();
    const deadline = performance.now() + RECALL_MS;
    while (!this.#outbox.isEmpty || ((await posting.isHeld()) && performance.now() < deadline)) await sleep(POLL_MS);
    await this.#inbox.takeRest();
    await this.#refresh();
    const unrecorded = add({ ...this.activity().spent }, await queue.recorded(), -1);
    queue.noteUnrecorded(unrecorded.tokens > 0 ? unrecorded : { cost: 0, tokens: 0 });
    await posting.remove();
    await queue.notePosting(undefined);
    this.#end(({ resolve, task }) => resolve(this.#withoutResult(task)));
  }

  async #refresh(): Promise<Standing> {
    const { posting } = this.#opening;
    const standing = await posting.read();
    if (!standing) {
      throw new SubagentError(
        "AGENT_FAILED",
        `The queue at ${posting.server.address} has lost the batch. Start it with --appendonly yes. The same command goes on from the results so far.`,
      );
    }
    this.#standing = standing;
    return standing;
  }

  #withoutResult(task: Task): TaskResult | undefined {
    const { reached } = this.activity();
    return reached && !this.#closing ? cutOff(task, reached) : undefined;
  }

  #end(settle: (entry: Unsettled) => void): void {
    this.#isOver = true;
    this.#outbox.close();
    for (const entry of this.#unsettled) settle(entry);
    this.#unsettled.clear();
  }
}
