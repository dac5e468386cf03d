import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { checkPrices } from "../../../config/plan.ts";
import type { RunRecord } from "../../../domain/record.ts";
import { DEFAULT_CONCURRENCY } from "../../../domain/tools.ts";
import { nameOf } from "../../../domain/views.ts";
import { messageOf } from "../../../shared/errors.ts";
import { plain } from "../../../shared/text/plain.ts";
import { CostCap } from "../../budget/cost-cap.ts";
import { add, capReached } from "../../budget/estimator.ts";
import { MemorySpending } from "../../budget/spending.ts";
import { Throttle } from "../../budget/throttle.ts";
import { sharingOf } from "../../run-batch.ts";
import { TaskRunner } from "../../task-runner.ts";
import { spentByClaims } from "../../tasks/claim.ts";
import { hasChanges, type MergeContext } from "../context.ts";
import { addRepair, type Entry, type Version, versionOf } from "../submission.ts";
import { type Checks, type Command, directoryOf } from "./checks.ts";
import type { MergeQueue, Rejection } from "./queue.ts";
import { repairCommand } from "./repair-command.ts";
import { parentFor, workFrom } from "./worktree.ts";

/** How many repairs one apply gives each run. */
const MOST_ROUNDS = 2;
/** The `batch` of repairs whose run has none. With a batch, their outcomes are not sent to a conversation. */
const NO_BATCH = "repairs";

interface Funds {
  runner: TaskRunner;
  cap: CostCap;
  limits: Parameters<typeof capReached>[1];
  isSpent(): boolean;
}

/** Continues the conversations of the runs that a queue left out, on top of what it accepted. */
export class Repairer {
  /** Why each entry's latest repair did not help. */
  readonly setbacks = new Map<Entry, string>();
  /** In US dollars, what each entry's repairs have cost in this apply. */
  readonly costs = new Map<Entry, number>();
  readonly #context: MergeContext;
  readonly #checks: Checks;
  readonly #rounds = new Map<Entry, number>();
  readonly #funds = new Map<string, Promise<Funds>>();

  constructor(context: MergeContext, checks: Checks) {
    this.#context = context;
    this.#checks = checks;
  }

  /** Repairs in waves. Runs that change the same file are in different waves, or they would conflict again. */
  async repairAll(queue: MergeQueue, mayRepair: (entry: Entry, rejection: Rejection) => boolean): Promise<void> {
    for (;;) {
      const due = [...queue.rejected].filter(
        ([entry, why]) => (this.#rounds.get(entry) ?? 0) < MOST_ROUNDS && mayRepair(entry, why),
      );
      const taken = new Set<string>();
      const wave = due.filter(([{ versions }]) => {
        const paths = versions.flatMap(({ differences }) => differences.map(({ path }) => path));
        if (paths.some((path) => taken.has(path))) return false;
        for (const path of paths) taken.add(path);
        return true;
      });
      if (wave.length === 0) return;

      await queue.merger.tree();
      const batches = new Set(wave.map(([{ run }]) => run.batch ?? NO_BATCH));
      const limits = await Promise.all([...batches].map((batch) => this.#concurrencyOf(batch)));
      const repaired = await pLimit(Math.min(...limits)).map(wave, async ([entry, rejection]) => {
        this.#rounds.set(entry, (this.#rounds.get(entry) ?? 0) + 1);
        const isRepaired = await this.#repair(entry, rejection, queue).catch((error) =>
          this.#giveUp(entry, messageOf(error)),
        );
        return isRepaired ? [entry] : [];
      });
      this.#context.signal.throwIfAborted();
      await queue.add(repaired.flat());
    }
  }

  async close(): Promise<void> {
    for (const funds of await Promise.allSettled(this.#funds.values()))
      if (funds.status === "fulfilled") funds.value.runner.limiter.throttle.close();
  }

  /** Resolves to whether the entry is worth merging again. */
  async #repair(entry: Entry, rejection: Rejection, queue: MergeQueue): Promise<boolean> {
    const { merger } = queue;
    const context = this.#context;
    const { git, target, signal } = context;
    const manager = await context.manager();
    const { run } = entry;
    const funds = await this.#fundsOf(run.batch ?? NO_BATCH);
    if (funds.isSpent())
      return this.#giveUp(entry, "the cap on cost has been reached. Give a higher one with --max-cost");

    // A repair that failed or was cut short has paid turns and edits, so the next one goes on from them.
    const last = entry.repairs.findLast((repair) => hasChanges(repair) || repair.state === "completed") ?? run;
    const usable = entry.versions[0] as Version;
    const isUnfinished = last.id !== usable.by.id && hasChanges(last);
    const { tree, conflicts } = await merger.preview(
      isUnfinished ? await versionOf(git, last, last.checkout.base, last.checkout.saved) : usable,
    );
    if (!isUnfinished && conflicts.length === 0 && "conflicts" in rejection) return true;

    const marked = conflicts.length > 0 || !("conflicts" in rejection) ? conflicts : rejection.conflicts;
    const request = {
      id: last.id,
      message: instructions(marked, rejection),
      mode: "background",
    } as const;
    const verify = repairCommand(this.#commandsFor(entry, rejection, queue), directoryOf(run));
    const { install } = context.options;
    const verification = { ...verify, ...(install && { install }) };
    const caller = await parentFor(run, context);
    const { plan, parent } = await manager.plan({ kind: "continue", request, verification }, caller);
    checkPrices([plan.session, ...plan.fallbacks], [plan.settings.budget, funds.limits]);
    const from = {
      ...plan.from,
      record: { ...plan.from?.record, repairs: run.id },
      work: await workFrom(context, await merger.tree(), tree),
    };
    const settings = { ...plan.settings, verify: context.options.verify === false ? undefined : plan.settings.verify };

    context.onProgress?.(`Repairing ${nameOf(run)}`);
    const id = randomUUID();
    const task = {
      plan: { ...plan, from, settings, repository: { ...target, prefix: run.checkout.prefix } },
      services: parent,
      budget: funds.cap.open(id),
      keepGoing: true,
      claim: () => this.#claim(run, id),
    };
    this.setbacks.delete(entry);
    const outcome = await funds.runner.run(task, signal);
    const { record } = await manager.find(id);
    this.costs.set(entry, (this.costs.get(entry) ?? 0) + record.progress.accounting.cost);
    if (await addRepair(context, entry, record)) return true;
    // A repair that failed has had its own retries and verify rounds.
    if (outcome?.state !== "completed") return this.#giveUp(entry, outcome?.error?.message ?? "it was stopped");
    this.setbacks.set(entry, "it left conflict markers");
    return false;
  }

  /** The run's own check, and the one that it broke, unless that one's task has been left out too. */
  #commandsFor({ run }: Entry, rejection: Rejection, queue: MergeQueue): Command[] {
    const merged = [...queue.checksOf(), ...this.#checks.of([run])];
    const broken = "failure" in rejection ? merged.filter((check) => check === rejection.failure.check) : [];
    return [...new Set([...this.#checks.ofRepair(run), ...broken])];
  }

  /** Before the repair exists, ties it to its run, where a later apply finds it, and to its batch, whose cap counts it. */
  async #claim({ id, batch }: RunRecord, repairId: string): Promise<{ id: string; resumes: boolean }> {
    const { store } = this.#context;
    await store.amend(id, ({ repairedBy = [] }) => ({ repairedBy: [...repairedBy, repairId] }));
    const stored = batch ? await store.openBatch(batch) : undefined;
    if (stored?.read())
      await stored.putClaim(repairId, { runId: repairId, prompt: "", options: "", earlierCost: 0, earlierTokens: 0 });
    return { id: repairId, resumes: false };
  }

  #giveUp(entry: Entry, reason: string): false {
    this.#rounds.set(entry, MOST_ROUNDS);
    this.setbacks.set(entry, reason);
    return false;
  }

  async #concurrencyOf(batch: string): Promise<number> {
    const { store, options } = this.#context;
    return options.concurrency ?? (await store.openBatch(batch)).read()?.concurrency ?? DEFAULT_CONCURRENCY;
  }

  /** `maxCostUsd` is one cap for all the repairs. Without it, each batch's own cap goes on. */
  #fundsOf(batch: string): Promise<Funds> {
    const { manager, store, options } = this.#context;
    const open = async (): Promise<Funds> => {
      // This is read before the first await, after which the map also has these funds.
      const [shared] = options.maxCostUsd ? this.#funds.values() : [];
      const { concurrency, runsPerWorker } = sharingOf({ concurrency: await this.#concurrencyOf(batch) });
      const runner = new TaskRunner(await manager(), batch, runsPerWorker, new Throttle(concurrency));
      if (shared) return { ...(await shared), runner };
      const nothing = { cost: 0, tokens: 0 };
      const stored = options.maxCostUsd ? undefined : await store.openBatch(batch);
      const spent = stored ? add((await spentByClaims(stored)).spent, stored.unrecorded ?? nothing) : nothing;
      const limits = stored?.read()?.cap ?? { maxCostUsd: options.maxCostUsd };
      const spending = new MemorySpending(spent, nothing, () => {});
      return {
        runner,
        limits,
        cap: new CostCap(spending, limits),
        isSpent: () => !!capReached(spending.totals, limits),
      };
    };
    if (!this.#funds.has(batch)) this.#funds.set(batch, open());
    return this.#funds.get(batch) as Promise<Funds>;
  }
}

function instructions(conflicts: string[], rejection: Rejection): string {
  const paragraphs = [
    "Other changes have been merged since you began, and your worktree now has them together with yours.",
    conflicts.length > 0 &&
      `They conflict with yours in ${conflicts.join(", ")}. Between the conflict markers, the others' version comes first, then the original, and then yours. Remove every marker.`,
    "failure" in rejection &&
      `With your change merged, the command ${rejection.failure.trouble}.\nOutput:\n${plain(rejection.failure.output).trim() || "(none)"}`,
    "Correct your change so that it does its task and keeps what the others did. Leave every check as strict as it is. Then give your whole answer again.",
  ];
  return paragraphs.filter(Boolean).join("\n\n");
}
