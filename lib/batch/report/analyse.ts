import type { Amount } from "../../domain/batch.ts";
import { linesChanged } from "../../git/patch.ts";
import type { CommandContext } from "./next-command.ts";
import { nextFor } from "./next-command.ts";
import { sharedFilesOf } from "./overlaps.ts";
import { generalReasonOf } from "./reason.ts";
import { groupByStanding } from "./standing.ts";
import type { FailureGroup, Report, TaskFacts } from "./types.ts";

const SCRATCH_FILE = /(\.(orig|bak|backup|rej|tmp|old|sw[op])|~|(^|\/)nohup\.out)$/;
/** An outlier is this many times the median, and above the upper quartile by three times the interquartile range. */
const OUTLIER_FACTOR = 3;
const FEWEST_FOR_OUTLIERS = 5;
const NOTHING: Amount = { cost: 0, tokens: 0 };
/** Sums that were added up in different orders may differ by this much. */
const ROUNDING = 1e-9;

export interface BatchFacts extends Pick<CommandContext, "invocation" | "cap" | "isInPi"> {
  /** Present if more tasks may be known than have a result. */
  total?: number;
  /** What all the batch's runs have spent, and the likely cost of its requests that were cut off. */
  recorded?: Amount;
  unrecorded?: Amount;
}

export function analyse(
  tasks: TaskFacts[],
  { total, recorded = NOTHING, unrecorded = NOTHING, ...command }: BatchFacts,
): Report {
  const completed = tasks.filter(({ state }) => state === "completed");
  const running = tasks.filter(({ state }) => state === "running");
  const failed = tasks.filter(({ state }) => state === "failed" || state === "stopped");
  const attempts = [...completed, ...failed].flatMap((task) => task.attempts).filter(({ model }) => model);
  const repairs = costOf(tasks.flatMap(({ others }) => others.filter(({ kind }) => kind === "repair")));
  const inRows = costOf(tasks);
  const otherRuns = unlessRounding(recorded.cost - inRows);
  const cutOff = unlessRounding(unrecorded.cost);
  const tokensInRows = tasks.reduce((all, { tokens }) => all + tokens, 0);
  const totals = {
    tasks: Math.max(total ?? 0, tasks.length),
    completed: completed.length,
    failed: failed.length,
    running: running.length,
    left: Math.max(0, (total ?? 0) - tasks.length),
    cost: inRows + otherRuns + cutOff,
    tokens: Math.max(recorded.tokens, tokensInRows) + Math.round(unrecorded.tokens),
    unapplied: completed.filter(({ changes }) => changes === "unapplied").length,
  };
  return {
    totals,
    costs: { tasks: inRows - repairs, repairs, otherRuns, cutOff },
    running: running.map(({ key }) => key),
    standing: groupByStanding(tasks.filter(({ state }) => state !== "running")),
    failures: groupFailures(failed, { ...command, totals, isWhole: total === tasks.length }),
    unchanged: tasks.filter(({ isUnchanged }) => isUnchanged).map(({ key }) => key),
    flagged: completed.flatMap(({ key, flags }) => (flags ? { key, flags } : [])),
    scratchFiles: completed
      .map(({ key, files }) => ({
        key,
        files: files.filter(({ path, removed }) => removed === 0 && SCRATCH_FILE.test(path)).map(({ path }) => path),
      }))
      .filter(({ files }) => files.length > 0),
    sharedFiles: sharedFilesOf(completed),
    outliers: {
      cost: outliersOf(tasks, ({ cost }) => cost),
      size: outliersOf(completed, ({ files }) => linesChanged(files)),
    },
    models: [...Map.groupBy(attempts, ({ model }) => model as string)].map(([model, own]) => ({
      model,
      attempts: own.length,
      passed: own.filter(({ state }) => state === "completed").length,
      cost: costOf(own),
    })),
  };
}

function unlessRounding(cost: number): number {
  return cost > ROUNDING ? cost : 0;
}

function costOf(runs: { cost: number }[]): number {
  return runs.reduce((all, { cost }) => all + cost, 0);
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

export function groupFailures(failed: TaskFacts[], context: CommandContext): FailureGroup[] {
  const groups = Map.groupBy(failed, (task) => JSON.stringify([task.error?.code, task.cause, generalReasonOf(task)]));
  return [...groups.values()]
    .map((group) => {
      const { key, id, error, reason = "It was stopped." } = group[0] as TaskFacts;
      return {
        code: error?.code ?? "STOPPED",
        reason,
        keys: group.map((task) => task.key),
        example: { key, id, message: error?.message ?? reason },
        next: nextFor(group, context),
      };
    })
    .sort((a, b) => b.keys.length - a.keys.length);
}
