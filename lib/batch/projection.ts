// Projects a whole batch from a random sample of its tasks. docs/benchmarks.md gives the method and its measured coverage.

export interface Range {
  likely: number;
  low: number;
  high: number;
}

const Z = 1.96;
/** How much dearer than any in the sample the tasks that it missed are taken to be. */
const UNSEEN_FACTOR = 3;

/**
 * The sum over `remaining` more tasks. Costs have a long tail that a small sample usually misses, so Student's interval
 * alone is far too narrow. It is widened for the share of tasks that could be unlike any in the sample.
 */
export function projectSum(sample: number[], remaining: number): Range {
  const { length } = sample;
  const mean = sample.reduce((sum, value) => sum + value, 0) / length;
  const variance = length > 1 ? sample.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (length - 1) : mean ** 2;
  const margin = studentsT(length - 1) * Math.sqrt(variance * (1 / length + 1 / Math.max(1, remaining)));
  // A kind of task that makes up more than this share would be in 95% of samples.
  const unseen = 1 - 0.05 ** (1 / length);
  const largest = sample.reduce((most, value) => Math.max(most, value), 0);
  return {
    likely: remaining * mean,
    low: remaining * Math.max(0, Math.min(mean - margin, mean * (1 - unseen))),
    high: remaining * (mean + margin + unseen * UNSEEN_FACTOR * largest),
  };
}

/** Wilson's 95% interval, which stays wide even if all of a small sample passed. */
export function projectRate(passed: number, size: number): Range {
  const rate = passed / size;
  const weight = Z ** 2 / size;
  const margin = Math.sqrt(weight * (rate * (1 - rate) + weight / 4));
  const bound = (offset: number): number => (rate + weight / 2 + offset) / (1 + weight);
  return { likely: rate, low: Math.max(0, bound(-margin)), high: Math.min(1, bound(margin)) };
}

/** The two-sided 95% quantile, by its series in the degrees of freedom. */
function studentsT(degrees: number): number {
  const df = Math.max(1, degrees);
  return Z + 2.372 / df + 2.822 / df ** 2 + 2.556 / df ** 3;
}
