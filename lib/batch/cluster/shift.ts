import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job as Lease, UnrecoverableError, WaitingError, Worker } from "bullmq";
import { ignore, messageOf, SubagentError } from "../../../protocol/errors.ts";
import type { Turnstile } from "../../../protocol/turnstile.ts";
import { clip } from "../../text/wording.ts";
import { Pacing } from "../pacing.ts";
import { Throttle } from "../throttle.ts";
import { VerifyCheck } from "../verify-check.ts";
import { type Clone, obtainCode } from "./code.ts";
import { type Errand, type Host, runErrand } from "./errand.ts";
import { Journal } from "./journal.ts";
import { Mask } from "./mask.ts";
import type { Posting, Standing } from "./posting.ts";
import { SharedCap } from "./shared-cap.ts";
import { check, type Header, Job } from "./wire.ts";
import { GUEST, openWorkplace, type Workplace } from "./workplace.ts";

/** A dead machine's task is free again after the lease and one look for stalled jobs. */
const LEASES = { lockDuration: 15_000, lockRenewTime: 4000, stalledInterval: 4000, runRetryDelay: 1000 };
/** A task that takes its machine down must not go round all of them for ever. */
const MOST_STALLS = 8;
/** A key may be mended, and a provider may come back. */
const TRY_AGAIN_MS = 5 * 60_000;
const AWAIT_CODE_MS = 1000;
const REASON_LIMIT = 1990;

export interface Premises extends Host {
  clone: Clone;
  concurrency: number;
  /** Bounds the tasks of all its batches together. */
  slots: Turnstile;
  say(text: string): void;
}

/** One machine's service to one batch. */
export class Shift {
  readonly posting: Posting;
  readonly #premises: Premises;
  readonly #cap: SharedCap;
  readonly #mask = new Mask();
  #pacing: Pacing;
  #verifyCheck: VerifyCheck;
  #standing: Standing | undefined;
  #out: { reason: string; until: number } | undefined;
  #workplace: Workplace | undefined;
  #preparing: Promise<void> | undefined;
  #lackedCode = false;
  /** Present while it takes tasks. */
  #worker: Worker | undefined;
  /** Resolves when the earlier workers have no tasks left. */
  #rested: Promise<unknown> = Promise.resolve();
  #stopping = new AbortController();

  constructor(posting: Posting, premises: Premises) {
    this.posting = posting;
    this.#premises = premises;
    this.#cap = new SharedCap(posting);
    this.#pacing = this.#newPacing();
    this.#verifyCheck = this.#newVerifyCheck();
  }

  /** Why this machine has taken itself out of the batch, if it has. */
  get out(): string | undefined {
    if (this.#out && performance.now() < this.#out.until) return this.#out.reason;
    return this.#premises.manager.installation.outdated();
  }

  /** Whether it has tasks waiting that this machine may take. */
  get isWanted(): boolean {
    return this.#isOpen && !!this.#workplace && !!this.#standing?.waiting;
  }

  /** Resolves to false if the batch has gone. */
  async look(): Promise<boolean> {
    try {
      this.#standing = await this.posting.read();
      return !!this.#standing;
    } catch (error) {
      this.#takeOut(error);
      return true;
    }
  }

  /** Acts on the last look, with this many of the machine's slots. */
  follow(share: number): void {
    if (!this.#standing) return;
    const { header, waiting, active } = this.#standing;
    this.#cap.limits = header;
    if (header.isRecalled) this.#stopping.abort();
    if (!this.#isOpen) this.#rest();
    else if (this.#worker) this.#worker.concurrency = share;
    else if (this.#workplace) this.#work(this.#workplace, share);
    else if (waiting + active > 0) this.#preparing ??= this.#prepare(header);
  }

  /** Hands its tasks back, and resolves when nothing of the batch is left here. */
  async end(isGone: boolean): Promise<void> {
    this.#rest();
    this.#stopping.abort();
    await Promise.all([this.#preparing, this.#rested]);
    this.#pacing.throttle.close();
    // BullMQ may have made a key or two again since.
    if (isGone) await this.posting.remove();
    await Promise.all([this.posting.queue.close(), this.#workplace?.remove()]);
  }

  get #isOpen(): boolean {
    return !!this.#standing && !this.#standing.header.isRecalled && !this.#standing.reached && !this.out;
  }

  async #prepare(header: Header): Promise<void> {
    const { clone, manager, parent, runsPerWorker, say } = this.#premises;
    try {
      if (!(await obtainCode(clone, this.posting, header.snapshot))) {
        if (!this.#lackedCode)
          say(
            `Waiting for the code of batch ${this.posting.shortName}. If its starter has gone, run "git fetch" here.`,
          );
        this.#lackedCode = true;
        return await sleep(AWAIT_CODE_MS);
      }
      manager.warm(1, parent, { runsPerWorker });
      this.#workplace = await openWorkplace(clone, header, manager.archive);
      say(`Working on batch ${this.posting.shortName}.`);
    } catch (error) {
      this.#takeOut(error);
    } finally {
      this.#preparing = undefined;
    }
  }

  #work(workplace: Workplace, concurrency: number): void {
    if (this.#pacing.halt) this.#pacing = this.#newPacing();
    if (this.#verifyCheck.halt) this.#verifyCheck = this.#newVerifyCheck();
    if (this.#stopping.signal.aborted) this.#stopping = new AbortController();
    const { slots } = this.#premises;
    const stopping = this.#stopping.signal;
    setMaxListeners(0, stopping);
    // BullMQ gives the third argument only to a function that names it.
    const process = async (lease: Lease, token: string | undefined, lost: AbortSignal | undefined): Promise<void> => {
      const signal = AbortSignal.any([stopping, lost as AbortSignal]);
      if (await slots.enter(signal)) {
        try {
          if (this.#worker === worker && (await this.#take(lease, workplace, signal))) return;
        } finally {
          slots.leave();
        }
      }
      // Or this machine would take the task straight back. It starts again when it next finds that it may.
      if (this.#worker === worker) this.#rest();
      await lease.moveToWait(token).catch(ignore);
      throw new WaitingError();
    };
    const options = { ...this.posting.options, ...LEASES, concurrency, maxStalledCount: MOST_STALLS };
    const worker: Worker = new Worker(this.posting.name, process, options)
      .on("error", ignore)
      .on("lockRenewalFailed", (ids) => ids.map((id) => worker.cancelJob(id)))
      .on("stalled", (id) =>
        new Journal(this.posting, id)
          .holder()
          .then((holder) => this.#cap.release(holder))
          .catch(ignore),
      );
    this.#worker = worker;
  }

  /** Resolves to false if the task is to go back to the queue. Only a task that cannot be read fails here. */
  async #take(lease: Lease, workplace: Workplace, signal: AbortSignal): Promise<boolean> {
    // Not the lease's token, which BullMQ uses again for the next job.
    const holder = randomUUID();
    const journal = new Journal(this.posting, lease.id as string);
    const read = async (): Promise<Pick<Errand, "request" | "terms" | "parcel">> => {
      const { request, terms } = check(Job, "a task", { ...lease.data, id: lease.id });
      return { request, terms: await this.posting.terms(terms), parcel: await journal.read() };
    };
    const [pacing, verifyCheck] = [this.#pacing, this.#verifyCheck];
    // Today's, since a later sitting may trust the project less.
    const header = this.#standing?.header;
    try {
      const [lastHolder, isOurs] = await Promise.all([journal.holder(), journal.take(lease.token as string, holder)]);
      if (!isOurs || !header) return false;
      await this.#cap.release(lastHolder);
      const task = await read().catch((error) =>
        Promise.reject(error instanceof SubagentError ? new UnrecoverableError(messageOf(error)) : error),
      );
      if (task.parcel?.checkpoint.isFinal) return true;
      const pace = pacing.forTask(this.#cap.open(holder));
      const errand = { ...header, ...task, workplace, journal, holder, pace, mask: this.#mask, verifyCheck };
      return await runErrand(errand, this.#premises, signal);
    } catch (error) {
      if (error instanceof UnrecoverableError) throw error;
      this.#takeOut(error);
      return false;
    } finally {
      const halt = pacing.halt ?? verifyCheck.halt;
      if (halt) this.#takeOut(halt);
    }
  }

  #takeOut(error: unknown): void {
    const reason = clip(this.#mask.over(messageOf(error)), REASON_LIMIT);
    if (!this.out) this.#premises.say(`Leaving batch ${this.posting.shortName} to the other workers: ${reason}`);
    this.#out = { reason, until: performance.now() + TRY_AGAIN_MS };
    this.#rest();
  }

  /** Takes no more tasks. Those that it has go on. */
  #rest(): void {
    if (this.#worker) this.#rested = Promise.all([this.#rested, this.#worker.close()]).then(ignore);
    this.#worker = undefined;
  }

  #newVerifyCheck(): VerifyCheck {
    const { manager, parent: services, runsPerWorker } = this.#premises;
    return new VerifyCheck({ manager, services, runsPerWorker, batchId: GUEST });
  }

  #newPacing(): Pacing {
    return new Pacing(new Throttle(this.#premises.concurrency, (ms) => this.#cap.pause(ms)));
  }
}
