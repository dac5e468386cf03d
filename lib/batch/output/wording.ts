// The messages that announce a batch and report its progress, in the shell and in Pi.

import type { Amount } from "../../domain/batch.ts";
import { count, dollars, duration, plural } from "../../shared/text/wording.ts";
import type { FileBatch } from "../input/read-file.ts";
import type { BatchProgress } from "../progress.ts";
import { type CheckedBatch, sharingOf } from "../run-batch.ts";
import type { Workload } from "../tasks/selection.ts";
import type { DueReason } from "../tasks/standing.ts";

const FILES_NAMED = 3;
const REASONS: Record<DueReason, string> = {
  new: "new",
  fresh: "for --fresh",
  named: "named by --only",
  unfinished: "unfinished",
  failed: "failed",
  discarded: "discarded",
  edited: "completed, but with a changed prompt or row",
  otherTemplate: "completed, but with a changed prompt",
  otherOptions: "completed, but with changed options",
  recheck: "failed, to be checked by the new verify command",
  unverified: "completed, but with a changed verify command or scope",
  stale: "out of date",
};

export function announcement(
  { progress, answers, warnings, workload }: CheckedBatch,
  { source, settings, isDryRun }: FileBatch,
): string {
  const { total, resumed, queue } = progress();
  const { concurrency, runsPerWorker } = sharingOf(settings);
  const workers =
    runsPerWorker === 1 ? "each in its own worker" : `${runsPerWorker} to a worker (if one crashes, the others go on)`;
  const tasks = plural(total, "task") + (resumed > 0 ? `, ${resumed} already settled` : "");
  const share = [
    whatRuns(workload),
    settings.sample && `The sample has ${plural(workload.chosen, "task")}.`,
    settings.bestOf && `Each gets ${plural(settings.bestOf, "attempt")}.`,
  ];
  const plan = `${isDryRun ? "The input is valid. " : ""}${tasks}; ${concurrency} at a time, ${queue ? `on the nodes of ${queue.address}` : workers}.`;
  const unverified = workload.due.get("unverified") ?? 0;
  const own = [
    ...(source.entries.unusedColumns ?? []).map(
      (name) => `The column "${name}" is not used. To take each task's ${name} from it, give --${name} '{{${name}}}'.`,
    ),
    answers.old > 0 &&
      `The current commit is newer than ${plural(answers.old, "stored answer")}. --only KEY asks one again${answers.old === total ? ", and --fresh asks them all" : ""}.`,
    unverified > 0 &&
      `This verify command has not checked ${plural(unverified, "stored answer")}, whose tasks run again.`,
  ];
  const cautions = [...warnings, ...own].filter(Boolean).map((warning) => `Warning: ${warning}`);
  return [sentences(plan, ...share, reruns(workload, answers), skipped(source)), ...cautions].join("\n");
}

export function progressLine(
  { total, completed, failed, running, resumed, spent, settledSpent, isSlowed, isHeld, queue }: BatchProgress,
  elapsedMs: number,
): string {
  const settled = completed + failed;
  const left =
    settled > resumed && settled < total
      ? `${duration((elapsedMs / (settled - resumed)) * (total - settled))} left`
      : "";
  const whole = (kind: keyof Amount): number => Math.max(spent[kind], (settledSpent[kind] / settled) * total);
  const projected = { cost: whole("cost"), tokens: Math.round(whole("tokens")) };
  const parts = [
    `${completed}/${total} done`,
    `${failed} failed`,
    runningText(running, queue),
    spending(spent) + (settled > 0 && settled < total ? `, heading for ${spending(projected)}` : ""),
    left,
    isSlowed ? "rate-limited" : "",
    isHeld ? "requests held back by the cap" : "",
  ];
  return parts.filter(Boolean).join(" · ");
}

export function summary(progress: BatchProgress, elapsedMs: number, { source, settings }: FileBatch): string {
  const { total, completed, failed, unapplied, spent, inputTokens, cachedTokens, isEstimated } = progress;
  const left = total - completed - failed;
  return sentences(
    `${completed} of ${total} completed, ${failed} failed${left > 0 ? `, ${left} left` : ""}, in ${duration(elapsedMs)}, for ${isEstimated ? "about " : ""}${spending(spent)}.`,
    inputTokens > 0 && `${Math.floor((100 * cachedTokens) / inputTokens)}% of the input tokens were cached.`,
    skipped(source),
    left > 0 && howToGoOn(settings),
    left <= 0 && failed > 0 && remedyFor(progress),
    unapplied > 0 && `${plural(unapplied, "task")} left changes, which "subagents apply --from" takes.`,
  );
}

function runningText(running: number, queue: BatchProgress["queue"]): string {
  if (!queue) return `${running} running`;
  return queue.nodes === 0 ? "no worker node is listening" : `${running} running on ${plural(queue.nodes, "node")}`;
}

function whatRuns({ due }: Workload): string {
  if (due.size === 0) return "None will run.";
  const total = [...due.values()].reduce((sum, tasks) => sum + tasks);
  const keepable = (due.get("otherTemplate") ?? 0) + (due.get("otherOptions") ?? 0);
  return sentences(
    `${total} will run: ${[...due].map(([reason, tasks]) => `${tasks} ${REASONS[reason]}`).join("; ")}.`,
    keepable > 0 && `To keep ${plural(keepable, "completed task")}, add --retry-failed.`,
  );
}

function reruns({ due }: Workload, { changedFiles }: CheckedBatch["answers"]): string | false {
  const stale = due.get("stale") ?? 0;
  const files =
    [...changedFiles].slice(0, FILES_NAMED).join(", ") + (changedFiles.size > FILES_NAMED ? " and others" : "");
  const what = stale === 1 ? "runs again, since a file that it" : "run again, since files that they";
  return stale > 0 && `${plural(stale, "task")} ${what} read changed: ${files}.`;
}

function howToGoOn(settings: FileBatch["settings"]): string {
  const flags = (["fresh", "sample", "only"] as const).filter((flag) => settings[flag]).map((flag) => `--${flag}`);
  const without = flags.length > 0 ? ` without ${flags.join(" and ")}` : "";
  return `The same command${without} ${settings.sample || settings.only ? "does the rest" : "resumes it"}.`;
}

function remedyFor({ reached, failed, resumable }: BatchProgress): string {
  if (reached) return `Raise ${reached === "cost" ? "--max-cost" : "--max-tokens"} to go on.`;
  return sentences(
    resumable > 0 &&
      `${plural(resumable, "task")} met trouble with the machine. Once that is fixed, the same command goes on from the last turn.`,
    failed > resumable && "Add --retry-failed to run the failures again.",
  );
}

function skipped({ entries: { skipped = 0 } }: FileBatch["source"]): string | false {
  return skipped > 0 && `${plural(skipped, "row")} skipped, which failed in the earlier stage.`;
}

function sentences(...parts: (string | false | 0 | undefined)[]): string {
  return parts.filter(Boolean).join(" ");
}

/** Formats the cost, or the token count for a model with no price. */
function spending({ cost, tokens }: Amount): string {
  return cost === 0 && tokens > 0 ? `${count(tokens)} tokens` : dollars(cost);
}
