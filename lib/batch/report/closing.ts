// What a batch adds to its closing summary: the top of its report, and after a sample the projection.

import type { Manager } from "../../runs/service/manager.ts";
import { pastable } from "../../shared/text/shell.ts";
import { count, dollars, duration, plural } from "../../shared/text/wording.ts";
import { invocationOf } from "../input/piped-copy.ts";
import type { FileBatch } from "../input/read-file.ts";
import type { ResultLine } from "../input/read-results.ts";
import { projectRate, projectSum, type Range } from "../projection.ts";
import { type CheckedBatch, sharingOf } from "../run-batch.ts";
import type { BatchResult } from "../task.ts";
import { analyse } from "./analyse.ts";
import { PI_COMMAND } from "./next-command.ts";
import { factsOf } from "./tasks.ts";
import { sectionsText } from "./text.ts";
import type { TaskFacts } from "./types.ts";

export class ClosingReport {
  readonly #lines: (ResultLine & Pick<BatchResult, "position">)[] = [];

  /** It keeps no answer or input, so that memory does not grow with them. */
  add({ key, id, state, error, accounting, changes, flags, attempts, position }: BatchResult): void {
    this.#lines.push({ key, id, state, error, accounting, changes, flags, attempts, position });
  }

  /** Whether every task of the sample ran, whatever its outcome. */
  hasSample({ isChosen, progress, workload }: CheckedBatch, { settings: { sample = 0 } }: FileBatch): boolean {
    const { reached, resumable } = progress();
    const ran = this.#lines.filter(({ position }) => isChosen(position));
    return sample > 0 && !reached && resumable === 0 && ran.length === workload.chosen;
  }

  async text(batch: CheckedBatch, input: FileBatch, manager: Manager): Promise<string[]> {
    const lines = this.#lines.sort((a, b) => a.position - b.position);
    const tasks: TaskFacts[] = [];
    // Reading thousands of records would delay the end of a batch of plain questions, and add nothing to its summary.
    const needsRecords = batch.usesWorktrees || !!input.settings.sample;
    for (const line of lines)
      tasks.push(await factsOf(line, needsRecords || line.state !== "completed" ? manager : undefined));
    const { total, spent } = batch.progress();
    const invocation = invocationOf(input, manager.installation.storageDir);
    const isInPi = invocation.words?.[0] === PI_COMMAND;
    const report = analyse(tasks, { invocation, isInPi, total, recorded: spent, cap: input.settings });
    const sections = sectionsText(report, tasks, "top");
    const more = sections.length > 0 && input.out ? [`For more: subagents report ${pastable([input.out])}`] : [];
    const sample = tasks.filter((_, at) => batch.isChosen(lines[at]?.position as number));
    return [
      ...sections,
      ...more,
      ...(this.hasSample(batch, input) && sample.length > 0 ? [projectionText(sample, tasks, batch, input)] : []),
    ];
  }
}

function projectionText(
  sample: TaskFacts[],
  settled: TaskFacts[],
  { progress, workload }: CheckedBatch,
  { settings }: FileBatch,
): string {
  const { total, spent } = progress();
  const remaining = total - settled.length + workload.held;
  const line = (name: string, { likely, low, high }: Range, format: (value: number) => string): string =>
    `  ${name.padEnd(11)}${format(likely)}, likely between ${format(low)} and ${format(high)}`;

  const kind = spent.cost > 0 ? "cost" : "tokens";
  const price = (value: number): string =>
    kind === "cost" ? dollars(spent.cost + value) : `${count(Math.round(spent.tokens + value))} tokens`;
  const cost = projectSum(
    sample.map((task) => task[kind]),
    remaining,
  );

  const times = sample.map(({ startedAt = 0, finishedAt = startedAt }) => finishedAt - startedAt);
  const work = projectSum(times, remaining);
  const atOnce = Math.max(1, Math.min(remaining, sharingOf(settings).concurrency / (settings.bestOf ?? 1)));
  // The sample shows nothing of how the machine and the provider cope with more tasks at once than it had.
  const time: Range = {
    likely: work.likely / atOnce,
    low: work.low / atOnce,
    high: work.high / Math.min(atOnce, sample.length),
  };

  const passed = sample.filter(({ state }) => state === "completed").length;
  const isOverCap = settings.maxCostUsd && spent.cost + cost.likely > settings.maxCostUsd;
  return [
    `Projected for all ${plural(total, "task")}, from a sample of ${sample.length}:`,
    line("Cost", cost, price) + (isOverCap ? ". That is above --max-cost." : ""),
    line("Time left", time, duration),
    line("Pass rate", projectRate(passed, sample.length), (rate) => `${Math.round(100 * rate)}%`),
  ].join("\n");
}
