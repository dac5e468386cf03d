// Decides what to merge and test next, so as to find the items that break a check. It knows nothing of git.
import type { Check } from "./checks.ts";
import type { Candidate, Failure, TestResults } from "./test-results.ts";

/** How much larger a round is after one that passed. Doubling wastes more merges, and saves hardly any execution. */
const GROWTH = 1.5;
/** How many items are tried alone before a check that fails without any of them counts as broken. */
const TRIED_ALONE = 3;

/** Items that are merged one on top of another. */
export interface Stack<Item> {
  size(): number;
  /** Adds the item on top, unless it cannot be merged. It may be called again for an item that has been taken back. */
  merge(item: Item): Promise<void>;
  /** The tree with the first `count` items, and the checks of those items. */
  candidate(count: number): Promise<Candidate>;
  /** The tree with the first `count` items and the one at a later position. Undefined if those conflict. */
  treeWith(count: number, position: number): Promise<string | undefined>;
  /** Takes back all but the first `count` items. */
  keep(count: number): void;
  /** Takes back the item at this position and all above it. Returns that item, which is at fault. */
  blame(position: number, failure: Failure): Item;
}

type SearchOutcome =
  /** The stack is empty, or its tree has itself passed all its checks. */
  | { kind: "passing" }
  /** The check fails with an empty stack too. The failure is that of the merged items. */
  | { kind: "brokenWithout"; failure: Failure };

interface Culprit {
  position: number;
  failure: Failure;
}

/**
 * Merges the items in order, and leaves out each that breaks a check. If none does, each check is executed once.
 * Otherwise the search uses only the checks that failed, and all are executed again on the tree that it ends with.
 * Whatever is on the stack already must have passed.
 */
export async function mergePassing<Item>(
  items: Item[],
  stack: Stack<Item>,
  results: TestResults,
): Promise<SearchOutcome> {
  const kept = stack.size();
  for (const item of items) await stack.merge(item);
  if (stack.size() === kept) return { kind: "passing" };
  const whole = await stack.candidate(stack.size());
  // The whole is confirmed first, since it may be good where a part is not: the items may mend a failing test.
  const failure = await results.confirmedFailureOf(whole);
  if (!failure) return { kind: "passing" };

  const failsWithNone =
    kept === 0 && (await results.confirmedFailureOf(only([failure.check], await stack.candidate(0))));
  if (failsWithNone) {
    const others = await startWithPassing(items, stack, results);
    return others ? mergePassing(others, stack, results) : { kind: "brokenWithout", failure };
  }
  const search = new Search(stack, results, kept, await results.failingChecksOf(whole));
  const innocent = await search.leaveOutCulprits(items);
  if (stack.size() === kept) return { kind: "passing" };
  const otherFailure = await results.confirmedFailureOf(await stack.candidate(stack.size()));
  if (!otherFailure) return { kind: "passing" };
  // Another check fails now, since it needed a culprit's changes or belongs to an item that conflicted with one.
  stack.keep(kept);
  return mergePassing(innocent, stack, results);
}

/**
 * A check may fail with an empty stack only for want of changes to check. Then an item can pass it alone, and the search
 * starts from that one. Resolves to the other items, or to undefined if none of the first few passes.
 */
async function startWithPassing<Item>(
  items: Item[],
  stack: Stack<Item>,
  results: TestResults,
): Promise<Item[] | undefined> {
  for (const item of items.slice(0, TRIED_ALONE)) {
    stack.keep(0);
    await stack.merge(item);
    if (stack.size() === 1 && (await results.failingChecksOf(await stack.candidate(1))).length === 0)
      return items.filter((other) => other !== item);
  }
  return undefined;
}

/** Finds the items that break some checks. The first `kept` on the stack are never at fault. */
class Search<Item> {
  readonly #stack: Stack<Item>;
  readonly #results: TestResults;
  readonly #kept: number;
  readonly #checks: Check[];

  constructor(stack: Stack<Item>, results: TestResults, kept: number, checks: Check[]) {
    this.#stack = stack;
    this.#results = results;
    this.#kept = kept;
    this.#checks = checks;
  }

  /**
   * Starts with all the items merged, and resolves to those that it did not blame.
   *
   * Whatever came after a culprit must be merged again, also if it conflicted, since that may have been with the culprit.
   * To merge all the rest each time would cost items × culprits. So only the first round has all the items. A later one
   * takes as many as the round before it settled, or more if that one passed. That is at most three merges for each item.
   */
  async leaveOutCulprits(items: Item[]): Promise<Item[]> {
    const stack = this.#stack;
    const blamed = new Set<Item>();
    let earlier = this.#kept;
    let settled = 0;
    let roundSize = items.length;
    while (settled < items.length) {
      const found = await this.#findCulprit(earlier);
      if (found) {
        const culprit = stack.blame(found.position, found.failure);
        const upToCulprit = items.indexOf(culprit) + 1;
        // The culprit may be from an earlier round. Those that were blamed after it then get another chance.
        for (const item of items.slice(upToCulprit, settled)) blamed.delete(item);
        blamed.add(culprit);
        roundSize = Math.max(1, upToCulprit - settled);
        settled = upToCulprit;
      } else {
        settled += roundSize;
        roundSize = Math.ceil(roundSize * GROWTH);
      }
      earlier = stack.size();
      for (const item of items.slice(settled, settled + roundSize)) await stack.merge(item);
    }
    return items.filter((item) => !blamed.has(item));
  }

  /** Undefined if the whole stack passes. The first `earlier` items are from earlier rounds. */
  async #findCulprit(earlier: number): Promise<Culprit | undefined> {
    const candidateAt = async (count: number): Promise<Candidate> =>
      only(this.#checks, await this.#stack.candidate(count));
    // They have usually passed already, but not if they are what is left below an earlier culprit.
    const isInDoubt =
      earlier > this.#kept && (await this.#results.failingChecksOf(await candidateAt(earlier))).length > 0;
    const found = await this.#firstFailure(isInDoubt ? this.#kept : earlier, this.#stack.size(), candidateAt);
    if (!found) return undefined;
    const { position, failure } = found;
    const isNewCheck = !(await candidateAt(position)).checks.includes(failure.check);
    if (!isNewCheck || position <= this.#kept) return found;
    return (await this.#findEarlierCulprit(found)) ?? found;
  }

  /** An item that fails its own check is not at fault if it passes without some earlier item. That one is. */
  async #findEarlierCulprit({ position, failure }: Culprit): Promise<Culprit | undefined> {
    const failing = only([failure.check], await this.#stack.candidate(position + 1));
    const candidateAt = async (count: number): Promise<Candidate> => {
      const tree = count < position ? await this.#stack.treeWith(count, position) : undefined;
      return tree ? { ...failing, tree, runCount: count + 1 } : failing;
    };
    if (await this.#results.confirmedFailureOf(await candidateAt(this.#kept))) return undefined;
    return this.#firstFailure(this.#kept, position, candidateAt);
  }

  /** Finds a position from `from` and below `to` whose item makes a passing candidate fail, and confirms that. */
  async #firstFailure(
    from: number,
    to: number,
    candidateAt: (count: number) => Promise<Candidate>,
  ): Promise<Culprit | undefined> {
    const seemsToFail = async (count: number): Promise<boolean> =>
      (await this.#results.failingChecksOf(await candidateAt(count))).length > 0;
    let good = from;
    while (good < to && (await seemsToFail(to))) {
      // A flaky failure leads the bisection to the very tree that had it, so only the last step needs confirming.
      const suspect = await bisect(good, to, seemsToFail);
      const failure = await this.#results.confirmedFailureOf(await candidateAt(suspect));
      if (failure) return { position: suspect - 1, failure };
      good = suspect;
    }
    return undefined;
  }
}

function only(checks: Check[], candidate: Candidate): Candidate {
  const wanted = new Set(checks);
  return { ...candidate, checks: candidate.checks.filter((check) => wanted.has(check)) };
}

/** Returns a count above `from` and up to `to` that fails, while the one before it does not. */
async function bisect(from: number, to: number, fails: (count: number) => Promise<boolean>): Promise<number> {
  let good = from;
  let bad = to;
  while (bad - good > 1) {
    const middle = Math.floor((good + bad) / 2);
    if (await fails(middle)) bad = middle;
    else good = middle;
  }
  return bad;
}
