import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { hasShutDown, ignore, SubagentError } from "../../protocol/errors.ts";
import type { Archive } from "../archive/archive.ts";
import { invalid } from "../input/issues.ts";
import { describeOwner, isDead, releaseHint } from "../processes/owners.ts";
import type { BatchRecord, Owner } from "../shapes/owner.ts";
import type { RunRecord } from "../shapes/record.ts";
import { tokensOf } from "../shapes/record.ts";
import { detailOf } from "../shapes/views.ts";
import type { Key } from "../store/database.ts";
import type { Put, Store } from "../store/store.ts";
import type { Amount } from "./cap.ts";
import { add } from "./cap.ts";
import { type BatchResult, type BatchSettings, digest, resultOf, type Task, wasCutShort } from "./task.ts";

const WRITES_AT_ONCE = 500;

/** Which run has a task. The run's own record is the only copy of the result, so the two cannot disagree. */
interface Claim {
  runId: string;
  prompt: string;
  options: string;
  /** The command that its run had to pass. */
  verify?: string;
  /** What the task's earlier runs spent, whatever its prompt was then. */
  earlierCost: number;
  earlierTokens?: number;
}

/** A batch's tasks in LMDB. */
export class StoredQueue {
  readonly id: string;
  total = 0;
  isResumed = false;
  readonly #archive: Archive;
  readonly #opened: Store;
  readonly #settings: BatchSettings;
  readonly #counts = { pending: 0, settled: 0 };
  #taken = 0;
  #isClosed = false;
  /** What to put back if this sitting never begins. */
  #before: BatchRecord | undefined;

  /** Takes the batch for this manager. A second copy is refused while the first one lives. A dry run only looks. */
  static async open(archive: Archive, cwd: string, settings: BatchSettings, isDryRun: boolean): Promise<StoredQueue> {
    const store = await archive.open();
    const id = digest([cwd, settings.name ?? randomUUID()]);
    store.refresh();
    const { owner: seen, ...before } = store.get<BatchRecord>(["batch", id]) ?? { isFinished: true };
    if (before.wasPruned && !settings.fresh)
      throw invalid(
        "This batch has finished, and its runs have since been pruned. Give --fresh to pay for all of it again",
      );
    const stale = seen && (await isDead(seen)) ? seen.token : undefined;
    const take = (put: Put): Owner | undefined => {
      const owner = store.get<BatchRecord>(["batch", id])?.owner;
      if (owner && owner.token !== stale) return owner;
      return void put(["batch", id], { ...before, ...heldBy(archive.owner, settings) });
    };
    const holder = isDryRun ? take(ignore) : await store.decide(take);
    if (holder)
      throw new SubagentError(
        "AGENT_FAILED",
        `This batch is already running in ${describeOwner(holder)}. Wait for it, or stop it there.${releaseHint(holder, id)}`,
      );
    if (!isDryRun) await archive.reconcileAll();
    return new StoredQueue(id, archive, store, settings, before);
  }

  private constructor(id: string, archive: Archive, store: Store, settings: BatchSettings, before: BatchRecord) {
    this.#before = before;
    this.id = id;
    this.#archive = archive;
    this.#opened = store;
    this.#settings = settings;
  }

  get pending(): number {
    return this.#counts.pending;
  }

  /** The queue cannot be rebuilt from the folders, and to read a file that was cut short would crash the process. */
  #intactStore(): Store {
    if (this.#isClosed) throw hasShutDown();
    if (this.#opened.isIntact) return this.#opened;
    const remedy = 'The results so far are in its output, and in "subagents list".';
    throw new SubagentError("INTERNAL_ERROR", `The store was removed or damaged while the batch ran. ${remedy}`);
  }

  /** Sorts the tasks into those that have a result already and those that need a run. */
  async load(tasks: AsyncIterable<Task>, isDryRun: boolean): Promise<void> {
    const some: Task[] = [];
    const sort = async (): Promise<void> => {
      const store = this.#intactStore();
      const writes = some.splice(0).map((task): [Key, unknown] => {
        const { claim, record, isKnown } = this.#history(task, store);
        const list = claim && record && this.#stands(task, claim, record) ? "settled" : "pending";
        this.isResumed ||= isKnown;
        this.total++;
        const unfinished =
          claim && record && canGoOn(task, claim, record) ? resultOf(task.key, detailOf(record, undefined)) : undefined;
        const entry = list === "settled" ? { key: task.key, runId: claim?.runId } : { ...task, unfinished };
        return [["task", this.id, list, this.#counts[list]++], entry];
      });
      if (!isDryRun) await store.putAll(writes);
    };
    for await (const task of tasks) if (some.push(task) === WRITES_AT_ONCE) await sort();
    await sort();
  }

  /** What earlier sittings spent, also on tasks that have since been edited or removed. */
  async spentBefore(): Promise<{ recorded: Amount; unrecorded: Amount }> {
    const store = this.#intactStore();
    const [recorded, nothing] = [
      { cost: 0, tokens: 0 },
      { cost: 0, tokens: 0 },
    ];
    if (this.#settings.fresh) return { recorded, unrecorded: nothing };
    let claims = 0;
    for (const claim of store.valuesUnder<Claim>(["claim", this.id])) {
      add(recorded, spentOn(claim, store));
      if (++claims % WRITES_AT_ONCE === 0) await nextTurn();
    }
    // Edited prompts have new claims, and the output is still this batch's.
    this.isResumed ||= claims > 0;
    return { recorded, unrecorded: store.get<Amount>(["unrecorded", this.id]) ?? nothing };
  }

  /** So that the requests which a kill cuts off still count towards the cap. */
  noteUnrecorded(amount: Amount): void {
    if (this.#settings.name === undefined || this.#isClosed || !this.#opened.isIntact) return;
    this.#opened.putAll([[["unrecorded", this.id], amount]]).catch(ignore);
  }

  /** Call it once nothing can refuse the batch any more, since a fresh start forgets the earlier sittings here. */
  async begin(): Promise<void> {
    this.#before = undefined;
    if (!this.#settings.fresh) return;
    const store = this.#intactStore();
    await store.removeAll(["claim", this.id]);
    await store.putAll([
      [["batch", this.id], heldBy(this.#archive.owner, this.#settings)],
      [["unrecorded", this.id], undefined],
    ]);
  }

  /** The results of earlier sittings. */
  *settled(): Generator<BatchResult> {
    for (let at = 0; at < this.#counts.settled; at++) {
      const store = this.#intactStore();
      const { key, runId } = store.get(["task", this.id, "settled", at]) as { key: Task["key"]; runId: string };
      yield resultOf(key, detailOf(store.record(runId) as RunRecord, store.value(runId) ?? null));
    }
  }

  take(): Task | undefined {
    if (this.#taken < this.#counts.pending) return this.#intactStore().get(["task", this.id, "pending", this.#taken++]);
  }

  /** Durably ties the task to a run's ID, before that run exists or goes on. */
  async claim(task: Task): Promise<string> {
    const store = this.#intactStore();
    const before = store.get<Claim>(this.#claimKey(task));
    const earlier = spentOn(before, store);
    const claim: Claim =
      task.unfinished && before
        ? { ...before, verify: task.verify }
        : {
            runId: randomUUID(),
            ...fingerprints(task),
            verify: task.verify,
            earlierCost: earlier.cost,
            earlierTokens: earlier.tokens,
          };
    await store.putAll([[this.#claimKey(task), claim]]);
    return claim.runId;
  }

  /** The lists go, since the next sitting reads its source again. The claims stay if the batch can be resumed. */
  async close(isFinished: boolean): Promise<void> {
    const isNamed = this.#settings.name !== undefined;
    const release = async (): Promise<void> => {
      const store = this.#intactStore();
      this.#isClosed = true;
      await store.removeAll(["task", this.id]);
      if (!isNamed) await store.removeAll(["claim", this.id]);
      await store.putAll([
        [["batch", this.id], isNamed ? (this.#before ?? ({ isFinished } satisfies BatchRecord)) : undefined],
      ]);
    };
    // If this fails, the batch is free all the same once its manager is disposed or dead.
    await release().catch(ignore);
  }

  #history(task: Task, store: Store): { claim?: Claim; record?: RunRecord; isKnown: boolean } {
    const claim = store.get<Claim>(this.#claimKey(task));
    if (!claim || this.#settings.fresh || claim.prompt !== fingerprints(task).prompt) return { isKnown: !!claim };
    return { claim, record: store.record(claim.runId), isKnown: true };
  }

  /** With `retryFailed`, other options are meant for the failures, and leave the completed tasks alone. */
  #stands(task: Task, claim: Claim, record: RunRecord): boolean {
    if (needsOtherGate(task, claim, record)) return false;
    if (this.#settings.retryFailed) return record.state === "completed";
    return !wasCutShort(record) && claim.options === fingerprints(task).options;
  }

  #claimKey({ identity }: Task): Key {
    return ["claim", this.id, identity];
  }
}

/** An answer must not pass for one that today's command has checked, nor a failure outlive the command that it failed. */
function needsOtherGate({ verify }: Task, claim: Claim, { state, error }: RunRecord): boolean {
  if (verify === claim.verify) return false;
  return state === "completed" ? verify !== undefined : String(error?.code) === "VERIFY_FAILED";
}

/** Without its edits, or with other options, the conversation would mislead. */
function canGoOn(task: Task, claim: Claim, record: RunRecord): boolean {
  return wasCutShort(record) && !record.wasDiscarded && claim.options === fingerprints(task).options;
}

function spentOn(claim: Claim | undefined, store: Store): Amount {
  const spent = claim && store.record(claim.runId)?.progress.accounting;
  const earlier = { cost: claim?.earlierCost ?? 0, tokens: claim?.earlierTokens ?? 0 };
  return spent ? add(earlier, { cost: spent.cost, tokens: tokensOf(spent) }) : earlier;
}

function heldBy(owner: Owner, { name }: BatchSettings): BatchRecord {
  return { owner, isFinished: false, isUnnamed: name === undefined || undefined };
}

/** The options that are left out cannot change a result. */
function fingerprints({
  request: { prompt, label, retries, timeoutMs, ...options },
}: Task): Pick<Claim, "prompt" | "options"> {
  return { prompt: digest(prompt), options: digest(Object.entries(options).sort(([a], [b]) => (a < b ? -1 : 1))) };
}
