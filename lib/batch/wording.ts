// How a batch describes itself, in the shell and in Pi.
import { count, dollars, duration, plural } from "../text/wording.ts";
import type { FileBatch } from "./read-file.ts";
import { type BatchProgress, type CheckedBatch, sharingOf } from "./sitting.ts";
import type { BatchSettings } from "./task.ts";

export function announcement({ progress, warnings }: CheckedBatch, { settings, isDryRun }: FileBatch): string {
  const { total, resumed } = progress();
  const { concurrency, runsPerWorker } = sharingOf(settings);
  const workers =
    runsPerWorker === 1
      ? "each in its own worker"
      : `${runsPerWorker} to a worker (if one crashes, the innocent go on)`;
  const tasks = plural(total, "task") + (resumed > 0 ? `, ${resumed} already settled` : "");
  const plan = `${isDryRun ? "The input is valid. " : ""}${tasks}; ${concurrency} at a time, ${workers}.`;
  return [plan, ...warnings.map((warning) => `Warning: ${warning}`)].join("\n");
}

export function progressLine(
  { total, completed, failed, running, resumed, costUsd, tokens, isSlowed }: BatchProgress,
  elapsedMs: number,
): string {
  const settled = completed + failed;
  const left =
    settled > resumed && settled < total
      ? `${duration((elapsedMs / (settled - resumed)) * (total - settled))} left`
      : "";
  const parts = [
    `${completed}/${total} done`,
    `${failed} failed`,
    `${running} running`,
    spending(costUsd, tokens),
    left,
    isSlowed ? "rate-limited" : "",
  ];
  return parts.filter(Boolean).join(" · ");
}

export function summary(
  { total, completed, failed, costUsd, tokens, isEstimated, reached }: BatchProgress,
  elapsedMs: number,
  { fresh }: BatchSettings,
): string {
  const left = total - completed - failed;
  const counts = `${completed} of ${total} completed, ${failed} failed${left > 0 ? `, ${left} left` : ""}, in ${duration(elapsedMs)}, for ${isEstimated ? "about " : ""}${spending(costUsd, tokens)}.`;
  if (left > 0) return `${counts} The same command${fresh ? " without --fresh" : ""} resumes it.`;
  if (failed === 0) return counts;
  return `${counts} ${reached ? `Raise ${reached === "cost" ? "--max-cost" : "--max-tokens"} to go on.` : "Add --retry-failed to run the failures again."}`;
}

/** A model with no price spends only tokens. */
function spending(costUsd: number, tokens: number): string {
  return costUsd === 0 && tokens > 0 ? `${count(tokens)} tokens` : dollars(costUsd);
}
