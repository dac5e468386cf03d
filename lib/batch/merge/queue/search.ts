// Decides what to merge and test next, so as to find the items that break a check. It knows nothing of git.
//
//   1. Merge all the items, and test the whole. Usually that passes, and is the end.
//   2. If the failing check also fails with no item, start again from an item that passes it alone, or give up.
//   3. Bisect the stack for a *culprit*, leave it out, and merge the items after it again. Repeat until none is left.
//   4. Step 3 used only the checks that had failed, so test with all. If one fails, start again without the culprits.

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

/** Merges the items in order, and leaves out each that breaks a check. Whatever is on the stack already must have passed. */
export async function mergePassing<Item>(
  items: Item[],
  stack: Stack<Item>,
  results: TestResults,
): Promise<SearchOutcome> {
  const trustedCount = stack.size();
  for (const item of items) await stack.merge(item);
  if (stack.size() === trustedCount) return { kind: "passing" };
  const whole = await stack.candidate(stack.size());
  // The whole is confirmed first, since it may be good where a part is not: the items may mend a failing test.
  const failure = await results.confirmedFailureOf(whole);
  if (!failure) return { kind: "passing" };

  const failureWithoutItems =
    trustedCount === 0 && (await results.confirmedFailureOf(limitedTo([failure.check], await stack.candidate(0))));
  if (failureWithoutItems) {
    const others = await startWithPassing(items, stack, results);
    return others ? mergePassing(others, stack, results) : { kind: "brokenWithout", failure };
  }
  const search = new Search(stack, results, trustedCount, await results.failingChecksOf(whole));
  const innocent = await search.leaveOutCulprits(items);
  if (stack.size() === trustedCount) return { kind: "passing" };
  const otherFailure = await results.confirmedFailureOf(await stack.candidate(stack.size()));
  if (!otherFailure) return { kind: "passing" };
  // Another check fails now, since it needed a culprit's changes or belongs to an item that conflicted with one.
  stack.keep(trustedCount);
  return mergePassing(innocent, stack, results);
}

/**
 * Some checks fail just because nothing has changed, so one that fails with an empty stack may not be broken. Leaves on the
 * stack an item that passes alone. Resolves to the other items, or to undefined if none of the first few passes.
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

/** Finds the items that break some checks. The first `trustedCount` on the stack are never at fault. */
class Search<Item> {
  readonly #stack: Stack<Item>;
  readonly #results: TestResults;
  readonly #trustedCount: number;
  readonly #failedChecks: Check[];

  constructor(stack: Stack<Item>, results: TestResults, trustedCount: number, failedChecks: Check[]) {
    this.#stack = stack;
    this.#results = results;
    this.#trustedCount = trustedCount;
    this.#failedChecks = failedChecks;
  }

  /**
   * Starts with all the items merged, and resolves to those that it did not blame.
   *
   * Whatever came after a culprit must be merged again, also if it conflicted, since that may have been with the culprit.
   * To merge all the rest each time would cost items × culprits. So only the first round has all the items. A later one
   * takes as many as the round before it decided, or more if that one passed. That is at most three merges for each item.
   */
  async leaveOutCulprits(items: Item[]): Promise<Item[]> {
    const stack = this.#stack;
    const blamed = new Set<Item>();
    let sizeBeforeRound = this.#trustedCount;
    // This counts in `items`, and not on the stack, which lacks those that conflicted or were blamed.
    let decidedCount = 0;
    let roundSize = items.length;
    while (decidedCount < items.length) {
      const found = await this.#findCulprit(sizeBeforeRound);
      if (found) {
        const culprit = stack.blame(found.position, found.failure);
        const upToCulprit = items.indexOf(culprit) + 1;
        // The culprit may be from an earlier round. Those that were blamed after it then get another chance.
        for (const item of items.slice(upToCulprit, decidedCount)) blamed.delete(item);
        blamed.add(culprit);
        roundSize = Math.max(1, upToCulprit - decidedCount);
        decidedCount = upToCulprit;
      } else {
        decidedCount += roundSize;
        roundSize = Math.ceil(roundSize * GROWTH);
      }
      sizeBeforeRound = stack.size();
      for (const item of items.slice(decidedCount, decidedCount + roundSize)) await stack.merge(item);
    }
    return items.filter((item) => !blamed.has(item));
  }

  /** Undefined if the whole stack passes. */
  async #findCulprit(sizeBeforeRound: number): Promise<Culprit | undefined> {
    const candidateAt = async (count: number): Promise<Candidate> =>
      limitedTo(this.#failedChecks, await this.#stack.candidate(count));
    // The earlier rounds' items have usually passed together, but not if they are what was left below a culprit.
    const earlierRoundsFail =
      sizeBeforeRound > this.#trustedCount &&
      (await this.#results.failingChecksOf(await candidateAt(sizeBeforeRound))).length > 0;
    const from = earlierRoundsFail ? this.#trustedCount : sizeBeforeRound;
    const found = await this.#firstFailure(from, this.#stack.size(), candidateAt);
    if (!found) return undefined;
    const { position, failure } = found;
    const isItsOwnCheck = !(await candidateAt(position)).checks.includes(failure.check);
    if (!isItsOwnCheck || position <= this.#trustedCount) return found;
    return (await this.#findEarlierCulprit(found)) ?? found;
  }

  /** An item that fails its own check is not at fault if it passes without some earlier item. That one is. */
  async #findEarlierCulprit({ position, failure }: Culprit): Promise<Culprit | undefined> {
    const failing = limitedTo([failure.check], await this.#stack.candidate(position + 1));
    const candidateAt = async (count: number): Promise<Candidate> => {
      const tree = count < position ? await this.#stack.treeWith(count, position) : undefined;
      return tree ? { ...failing, tree, runCount: count + 1 } : failing;
    };
    if (await this.#results.confirmedFailureOf(await candidateAt(this.#trustedCount))) return undefined;
    return this.#firstFailure(this.#trustedCount, position, candidateAt);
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

function limitedTo(checks: Check[], candidate: Candidate): Candidate {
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
