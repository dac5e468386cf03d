import { linesChanged } from "../worktrees/patch.ts";
import { groupFailures } from "./failures.ts";
import { groupByStanding } from "./standing.ts";
import type { Report, TaskFacts } from "./types.ts";

const SCRATCH_FILE = /(\.(orig|bak|backup|rej|tmp|old|sw[op])|~|(^|\/)nohup\.out)$/;
/** An outlier is this many times the median, and above the upper quartile by three times the interquartile range. */
const OUTLIER_FACTOR = 3;
const FEWEST_FOR_OUTLIERS = 5;

export interface BatchFacts {
  /** Present if more tasks are known than have a result. */
  total?: number;
  running?: number;
  /** What the batch has spent in all, which includes running tasks, replaced attempts and repairs. */
  cost?: number;
  command?: string;
}

export function analyse(tasks: TaskFacts[], { total = 0, running = 0, cost = 0, command }: BatchFacts): Report {
  const completed = tasks.filter(({ state }) => state === "completed");
  const sum = (kind: "cost" | "tokens"): number => tasks.reduce((all, task) => all + task[kind], 0);
  const edits = completed.flatMap(({ key, files }) =>
    [...new Set(files.map(({ path }) => path))].map((path) => ({ key, path })),
  );
  const attempts = tasks.flatMap((task) => task.attempts).filter(({ model }) => model);
  return {
    totals: {
      tasks: Math.max(total, tasks.length + running),
      completed: completed.length,
      failed: tasks.length - completed.length,
      running,
      left: Math.max(0, total - tasks.length - running),
      cost: Math.max(cost, sum("cost")),
      tokens: sum("tokens"),
      unapplied: completed.filter(({ changes }) => changes === "unapplied").length,
    },
    standing: groupByStanding(tasks),
    failures: groupFailures(tasks, command),
    unchanged: tasks.filter(({ isUnchanged }) => isUnchanged).map(({ key }) => key),
    flagged: completed.flatMap(({ key, flags }) => (flags ? { key, flags } : [])),
    scratchFiles: completed
      .map(({ key, files }) => ({
        key,
        files: files.filter(({ path, removed }) => removed === 0 && SCRATCH_FILE.test(path)).map(({ path }) => path),
      }))
      .filter(({ files }) => files.length > 0),
    sharedFiles: [...Map.groupBy(edits, ({ path }) => path)]
      .map(([file, own]) => ({ file, keys: own.map(({ key }) => key) }))
      .filter(({ keys }) => keys.length > 1)
      .sort((a, b) => b.keys.length - a.keys.length),
    outliers: {
      cost: outliersOf(tasks, ({ cost }) => cost),
      size: outliersOf(completed, ({ files }) => linesChanged(files)),
    },
    models: [...Map.groupBy(attempts, ({ model }) => model as string)].map(([model, own]) => ({
      model,
      attempts: own.length,
      passed: own.filter(({ state }) => state === "completed").length,
      cost: own.reduce((all, attempt) => all + attempt.cost, 0),
    })),
  };
}

function outliersOf(tasks: TaskFacts[], measure: (task: TaskFacts) => number): Report["outliers"]["cost"] {
  const measured = tasks
    .map((task) => ({ key: task.key, value: measure(task) }))
    .filter(({ value }) => value > 0)
    .sort((a, b) => a.value - b.value);
  const [lower = 0, typical = 0, upper = 0] = [0.25, 0.5, 0.75].map(
    (share) => measured[Math.floor(share * (measured.length - 1))]?.value,
  );
  const limit = Math.max(OUTLIER_FACTOR * typical, upper + OUTLIER_FACTOR * (upper - lower));
  const far = measured.length < FEWEST_FOR_OUTLIERS ? [] : measured.filter(({ value }) => value > limit);
  return { typical, keys: far.reverse().map(({ key }) => key) };
}
