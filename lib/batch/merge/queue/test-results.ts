import type { VerifyResult } from "../../../domain/changes/verify-result.ts";
import type { Check } from "./checks.ts";

/**
 * How often a tree must fail a check before that is acted on. A search among 200 runs tests about 25 good trees, so if 2%
 * of executions are flaky, two failures would still mislead 1% of applies. Three mislead 0.02%.
 */
const FAILURES_TO_CONFIRM = 3;

/** A tree, and the checks that it must pass. */
export interface Candidate {
  tree: string;
  /** The tree that the runs were merged onto. */
  start: string;
  runCount: number;
  checks: Check[];
}

export interface Failure extends VerifyResult {
  check: Check;
}

interface Executor {
  /** Executes every check of the candidate on every call. */
  failuresOf(candidate: Candidate): Promise<Failure[]>;
}

/** What one check has done on one tree. Once it has passed, the tree is good, whatever it did before. */
interface History {
  hasPassed: boolean;
  failures: Failure[];
}

/** Remembers what each check did on each tree. */
export class TestResults {
  /** The first failure of a check that passed afterwards on the same tree. */
  flaky: Failure | undefined;
  readonly #executor: Executor;
  readonly #byTree = new Map<string, Map<Check, History>>();

  constructor(executor: Executor) {
    this.#executor = executor;
  }

  /** Executes only the checks that are new to the tree. A failure may be flaky, so it can guide a search but blame nobody. */
  async failingChecksOf(candidate: Candidate): Promise<Check[]> {
    const { tree, checks } = candidate;
    const open = (): Check[] => checks.filter((check) => !this.#historyOf(tree, check).hasPassed);
    const untried = open().filter((check) => this.#historyOf(tree, check).failures.length === 0);
    if (untried.length > 0) await this.#execute({ ...candidate, checks: untried });
    return open();
  }

  /**
   * The first check that fails too often for chance. Each is repeated alone, since checks that run at once may have got
   * in each other's way.
   */
  async confirmedFailureOf(candidate: Candidate): Promise<Failure | undefined> {
    for (const check of await this.failingChecksOf(candidate)) {
      const history = this.#historyOf(candidate.tree, check);
      while (!history.hasPassed && history.failures.length < FAILURES_TO_CONFIRM)
        await this.#execute({ ...candidate, checks: [check] });
      if (!history.hasPassed) return history.failures.at(-1);
    }
    return undefined;
  }

  async #execute(candidate: Candidate): Promise<void> {
    const failures = new Map((await this.#executor.failuresOf(candidate)).map((failure) => [failure.check, failure]));
    for (const check of candidate.checks) {
      const history = this.#historyOf(candidate.tree, check);
      const failure = failures.get(check);
      if (failure) {
        history.failures.push(failure);
      } else {
        history.hasPassed = true;
        this.flaky ??= history.failures[0];
      }
    }
  }

  #historyOf(tree: string, check: Check): History {
    const histories = this.#byTree.get(tree) ?? new Map<Check, History>();
    const history = histories.get(check) ?? { hasPassed: false, failures: [] };
    this.#byTree.set(tree, histories.set(check, history));
    return history;
  }
}
