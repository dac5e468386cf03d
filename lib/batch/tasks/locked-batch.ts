import { mergeSandboxes } from "../../config/sandbox.ts";
import type { Amount, BatchCommand, BatchRecord } from "../../domain/batch.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import { describeOwner, releaseHint } from "../../system/processes/owners.ts";
import type { BatchSettings } from "../task.ts";
import { spentByClaims } from "./claim.ts";
import { type FoundBatch, findBatch } from "./find-batch.ts";

/** What one invocation of a batch was given. */
export interface Invocation {
  store: RunStore;
  cwd: string;
  settings: BatchSettings;
  command: BatchCommand | undefined;
  /** A dry run changes nothing in the store. */
  isDryRun: boolean;
  notify(message: string): void;
}

/** What earlier invocations left. */
interface EarlierSpending {
  /** The part that their runs' records hold, also for tasks that have since been edited or removed. */
  recorded: Amount;
  unrecorded: Amount;
  /** Whether they ran any task. The output file is then this batch's, even if every prompt has been edited. */
  hasRunTasks: boolean;
}

/** A batch's record in the store, while one invocation owns it. A second copy is refused as long as this process lives. */
export class LockedBatch {
  readonly stored: StoredBatch;
  readonly #found: FoundBatch;
  readonly #invocation: Invocation;
  readonly #record: BatchRecord;
  /** The record to put back if this invocation never begins. */
  readonly #before: BatchRecord;
  #phase: "checking" | "begun" | "closed" = "checking";
  #hasWarnedOfSpending = false;

  static async open(invocation: Invocation): Promise<LockedBatch> {
    const { store, cwd, settings, command, isDryRun } = invocation;
    const found = await findBatch(store, cwd, settings, command);
    const { stored } = found;
    const { owner, ...before }: BatchRecord = stored.read() ?? { isFinished: true };
    const earlierSandbox = settings.fresh ? undefined : before.sandbox;
    const record: BatchRecord = {
      owner: store.owner,
      invocation: command,
      cap: { maxCostUsd: settings.maxCostUsd, maxTokens: settings.maxTokens },
      concurrency: settings.concurrency,
      sandbox: (earlierSandbox || settings.sandbox) && mergeSandboxes(earlierSandbox, settings.sandbox),
      isFinished: false,
      isUnnamed: settings.name === undefined,
    };
    const holder = await stored.lock({ ...before, ...record }, isDryRun);
    if (holder) {
      const reason = `This batch is already running in ${describeOwner(holder)}. Wait for it, or stop it there.`;
      throw new SubagentError("AGENT_FAILED", reason + releaseHint(holder, stored.id));
    }
    return new LockedBatch(found, invocation, { record, before });
  }

  private constructor(found: FoundBatch, invocation: Invocation, records: Record<"record" | "before", BatchRecord>) {
    this.stored = found.stored;
    this.#found = found;
    this.#invocation = invocation;
    this.#record = records.record;
    this.#before = records.before;
  }

  /** What this invocation and the earlier ones have asked for. */
  get sandbox(): BatchRecord["sandbox"] {
    return this.#record.sandbox;
  }

  async spentBefore(): Promise<EarlierSpending> {
    const nothing = { cost: 0, tokens: 0 };
    if (this.#invocation.settings.fresh) return { recorded: nothing, unrecorded: nothing, hasRunTasks: false };
    const { spent, hasClaims } = await spentByClaims(this.stored);
    return {
      recorded: spent,
      unrecorded: this.stored.unrecorded ?? nothing,
      hasRunTasks: hasClaims && !this.#found.isGuess,
    };
  }

  /** Stores the cost of requests that no record holds, so that it counts towards the cap even after a kill. */
  noteUnrecorded(amount: Amount): void {
    // A batch with no name is never resumed.
    if (this.#record.isUnnamed || this.#phase === "closed") return;
    this.stored.setUnrecorded(amount).catch((error) => {
      if (this.#hasWarnedOfSpending) return;
      this.#hasWarnedOfSpending = true;
      this.#invocation.notify(
        `Warning: The cost of unanswered requests could not be stored, so a resumed batch will not count it: ${messageOf(error)}`,
      );
    });
  }

  /**
   * Call it once nothing can refuse the batch any more, since `fresh` forgets the earlier invocations here.
   * `total` is the number of tasks, which a streaming batch does not know.
   */
  async begin(total: number | undefined): Promise<void> {
    const { stored } = this;
    const { fresh } = this.#invocation.settings;
    if (this.#phase === "checking") this.#phase = "begun";
    this.#record.total = total;
    if (fresh) await stored.removeClaims();
    const writes = fresh
      ? [stored.write(this.#record), stored.setUnrecorded(undefined)]
      : [stored.write({ ...stored.read(), ...this.#record })];
    await Promise.all([...writes, stored.addAliases(this.#found.aliases)]);
  }

  /** Unlocks the batch. If that fails, the batch is free all the same once its manager is disposed or dead. */
  async close(isFinished: boolean): Promise<void> {
    if (this.#invocation.isDryRun) return;
    const lastRecord = this.#lastRecord(isFinished);
    this.#phase = "closed";
    try {
      await this.stored.close(lastRecord);
    } catch (error) {
      this.#invocation.notify(`Warning: The end of the batch could not be stored: ${messageOf(error)}`);
    }
  }

  /** Undefined for a batch with no name. It cannot be resumed, so its record and its claims are removed. */
  #lastRecord(isFinished: boolean): BatchRecord | undefined {
    const { owner, isUnnamed, ...lasting } = this.#record;
    if (isUnnamed) return undefined;
    return this.#phase === "begun" ? { ...lasting, isFinished } : this.#before;
  }
}
