import type { RunRecord } from "../../../domain/record.ts";
import { DEFAULT_CONCURRENCY } from "../../../domain/tools.ts";
import { CostCap } from "../../budget/cost-cap.ts";
import { add, capReached } from "../../budget/estimator.ts";
import { MemorySpending } from "../../budget/spending.ts";
import { Throttle } from "../../budget/throttle.ts";
import { sharingOf } from "../../run-batch.ts";
import { TaskRunner } from "../../task-runner.ts";
import { spentByClaims } from "../../tasks/claim.ts";
import type { MergeContext } from "../context.ts";

/** The `batch` of repairs whose run has none. With a batch, their outcomes are not sent to a conversation. */
const NO_BATCH = "repairs";
const NOTHING = { cost: 0, tokens: 0 };

type Limits = Parameters<typeof capReached>[1];

interface Allowance {
  limits: Limits;
  cap: CostCap;
  isSpent(): boolean;
}

/** What the repairs of one batch's runs may spend, and the runner that paces them. */
export type Funds = Allowance & { runner: TaskRunner };

/** A repair counts as a task of its run's batch, whose cap and concurrency go on unless the caller gives others. */
export class RepairFunds {
  readonly #context: MergeContext;
  /** `--max-cost` is one cap for the repairs of all batches. */
  readonly #given: Allowance | undefined;
  readonly #byBatch = new Map<string, Promise<Funds>>();

  constructor(context: MergeContext) {
    const { maxCostUsd } = context.options;
    this.#context = context;
    if (maxCostUsd) this.#given = allowanceOf({ maxCostUsd }, NOTHING);
  }

  of({ batch = NO_BATCH }: RunRecord): Promise<Funds> {
    const funds = this.#byBatch.get(batch) ?? this.#open(batch);
    this.#byBatch.set(batch, funds);
    return funds;
  }

  /** How many repairs of these runs may go on at once. */
  async concurrencyOf(runs: RunRecord[]): Promise<number> {
    const batches = new Set(runs.map(({ batch = NO_BATCH }) => batch));
    return Math.min(...(await Promise.all([...batches].map((batch) => this.#concurrencyIn(batch)))));
  }

  /** Funds that failed to open have nothing to close, and their error is already the setback of a repair. */
  async close(): Promise<void> {
    for (const funds of await Promise.allSettled(this.#byBatch.values()))
      if (funds.status === "fulfilled") funds.value.runner.limiter.throttle.close();
  }

  async #open(batch: string): Promise<Funds> {
    const { concurrency, runsPerWorker } = sharingOf({ concurrency: await this.#concurrencyIn(batch) });
    const runner = new TaskRunner(await this.#context.manager(), batch, runsPerWorker, new Throttle(concurrency));
    return { ...(this.#given ?? (await this.#leftIn(batch))), runner };
  }

  async #leftIn(batch: string): Promise<Allowance> {
    const stored = await this.#context.store.openBatch(batch);
    const spent = add((await spentByClaims(stored)).spent, stored.unrecorded ?? NOTHING);
    return allowanceOf(stored.read()?.cap ?? {}, spent);
  }

  async #concurrencyIn(batch: string): Promise<number> {
    const { store, options } = this.#context;
    return options.concurrency ?? (await store.openBatch(batch)).read()?.concurrency ?? DEFAULT_CONCURRENCY;
  }
}

function allowanceOf(limits: Limits, spent: typeof NOTHING): Allowance {
  const spending = new MemorySpending({ ...spent }, { ...NOTHING }, () => {});
  return { limits, cap: new CostCap(spending, limits), isSpent: () => !!capReached(spending.totals, limits) };
}
