// Decides what to merge and test next, so as to find the items that break the verify command. It knows nothing of git.
import type { Baseline } from "../domain/baseline.ts";
import type { TestResults } from "./test-results.ts";

/** How much larger a round is after one that passed. Doubling wastes more merges, and saves hardly any execution. */
const GROWTH = 1.5;

/** Items that are merged one on top of another. */
export interface Stack<Item> {
  size(): number;
  /** Adds the item on top, unless it cannot be merged. It may be called again for an item that came after a culprit. */
  merge(item: Item): Promise<void>;
  /** The tree with the first `count` items. */
  tree(count: number): Promise<string>;
  /** Takes back the item at this position and all above it. Returns that item, which is at fault. */
  blame(position: number, failure: Baseline): Item;
}

export type SearchOutcome =
  /** The stack is empty, or its tree has itself passed. */
  | { kind: "passing" }
  /** The command fails with an empty stack too. */
  | { kind: "brokenWithout"; failure: Baseline };

/**
 * Merges the items in order, and leaves out each that breaks the command. If none does, that costs one execution.
 *
 * Whatever came after a culprit must be merged again, also if it conflicted, since that may have been with the culprit.
 * To merge all the rest each time would cost items × culprits. So only the first round takes all the items. A later one
 * takes as many as the round before it settled, or more if that one passed. That is at most three merges for each item.
 */
export async function mergePassing<Item>(
  items: Item[],
  stack: Stack<Item>,
  results: TestResults,
): Promise<SearchOutcome> {
  let settled = 0;
  let roundSize = items.length;
  while (settled < items.length) {
    const round = items.slice(settled, settled + roundSize);
    const passing = stack.size();
    for (const item of round) await stack.merge(item);

    const found = await findFailure(stack, passing, results);
    if (!found) {
      settled += round.length;
      roundSize = Math.ceil(roundSize * GROWTH);
      continue;
    }
    if (found.count === 0) return { kind: "brokenWithout", failure: found.failure };
    const culprit = stack.blame(found.count - 1, found.failure);
    const upToCulprit = round.indexOf(culprit) + 1;
    settled += upToCulprit;
    roundSize = upToCulprit;
  }
  return { kind: "passing" };
}

/**
 * Finds a number of items with which the command is confirmed to fail, although it passes with one fewer. Undefined if
 * the whole stack passes. The first `passing` items have passed already, unless there are none.
 */
async function findFailure<Item>(
  stack: Stack<Item>,
  passing: number,
  results: TestResults,
): Promise<{ count: number; failure: Baseline } | undefined> {
  const seemsToFail = async (count: number): Promise<boolean> =>
    (await results.suspectedFailureOf(await stack.tree(count), count)) !== undefined;
  const confirm = async (count: number): Promise<Baseline | undefined> =>
    results.confirmedFailureOf(await stack.tree(count), count);

  let good = passing;
  while (good < stack.size() && (await seemsToFail(stack.size()))) {
    if (good === 0) {
      // The whole is confirmed first, since it may be good where a part is not: the items may mend a failing test.
      if (!(await confirm(stack.size()))) return undefined;
      const withoutAny = await confirm(0);
      if (withoutAny) return { count: 0, failure: withoutAny };
    }
    // A flaky failure leads the bisection to the very tree that had it, so only the last step needs confirming.
    const suspect = await bisect(good, stack.size(), seemsToFail);
    const failure = await confirm(suspect);
    if (failure) return { count: suspect, failure };
    good = suspect;
  }
  return undefined;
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
