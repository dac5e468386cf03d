import type { Baseline } from "../domain/baseline.ts";

/**
 * How often a tree must fail before that is acted on. A search among 200 runs tests about 25 good trees, so if 2% of
 * executions are flaky, two failures would still mislead 1% of applies. Three mislead 0.02%.
 */
const FAILURES_TO_CONFIRM = 3;

interface Executor {
  /** Executes the verify command on every call. Undefined if the tree passes. */
  failureOf(tree: string, runCount: number): Promise<Baseline | undefined>;
}

/** Remembers what the verify command did on each tree. A tree that has passed once is good, whatever it did before. */
export class TestResults {
  /** The first failure of a tree that passed afterwards. */
  flaky: Baseline | undefined;
  readonly #executor: Executor;
  readonly #passed = new Set<string>();
  readonly #failures = new Map<string, Baseline[]>();

  constructor(executor: Executor) {
    this.#executor = executor;
  }

  /** Executes the command only on a new tree. The failure may be flaky, so it can guide a search but blame nobody. */
  suspectedFailureOf(tree: string, runCount: number): Promise<Baseline | undefined> {
    return this.#failureOf(tree, runCount, 1);
  }

  /** Executes the command until the tree has passed, or has failed too often for chance. */
  confirmedFailureOf(tree: string, runCount: number): Promise<Baseline | undefined> {
    return this.#failureOf(tree, runCount, FAILURES_TO_CONFIRM);
  }

  async #failureOf(tree: string, runCount: number, failuresNeeded: number): Promise<Baseline | undefined> {
    if (this.#passed.has(tree)) return undefined;
    const failures = this.#failures.get(tree) ?? [];
    this.#failures.set(tree, failures);
    while (failures.length < failuresNeeded) {
      const failure = await this.#executor.failureOf(tree, runCount);
      if (!failure) {
        this.#passed.add(tree);
        this.flaky ??= failures[0];
        return undefined;
      }
      failures.push(failure);
    }
    return failures.at(-1);
  }
}
