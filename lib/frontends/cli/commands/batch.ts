import { Presets, SingleBar } from "cli-progress";
import { backendFor } from "../../../batch/cluster/backend-for.ts";
import type { BatchFlags } from "../../../batch/input/flags.ts";
import { readBatch } from "../../../batch/input/read-file.ts";
import { announcement, progressLine, summary } from "../../../batch/output/wording.ts";
import { writeBatch } from "../../../batch/output/write-file.ts";
import type { BatchProgress } from "../../../batch/progress.ts";
import { ClosingReport } from "../../../batch/report/closing.ts";
import { restrainHeapGrowth } from "../../../shared/heap.ts";
import { EXIT, type Shell } from "../shell.ts";

const REPAINT_MS = 200;
const PLAIN_LINE_MS = 5000;

export async function batch(
  shell: Shell,
  file: string,
  { approve, ...flags }: BatchFlags & { approve?: boolean },
): Promise<void> {
  await shell.refuseSubagent("A subagent may not start a batch, which would be outside its limit and budget.");
  const input = await readBatch(file, flags, process.cwd(), ["subagents", ...process.argv.slice(2)]);
  const manager = await shell.manager();
  const parent = await shell.parent(approve);

  // Wait for the first run to settle, so that the provider's code has loaded from the compile cache shared with Pi.
  manager.once("settled", restrainHeapGrowth);
  const interruption = shell.interruption();
  const closing = new ClosingReport();
  const completedAt: number[] = [];
  let finish: (() => Promise<void>) | undefined;
  const write = (): Promise<void> =>
    writeBatch(input, manager, parent, {
      backendFor,
      signal: interruption,
      onStart(checked) {
        shell.say(announcement(checked, input));
        if (input.isDryRun) return;
        const { progress } = checked;
        const startedAt = performance.now();
        const stopBar = showBar(progress, startedAt);
        finish = async () => {
          stopBar();
          const { total, completed, failed } = progress();
          shell.say(summary(progress(), performance.now() - startedAt, input));
          for (const paragraph of await closing.text(checked, input, manager)) shell.say(paragraph);
          const hasPassed = completedAt.filter(checked.isChosen).length === checked.workload.chosen;
          const isDone = input.settings.sample ? closing.hasSample(checked, input) : hasPassed;
          const wasInterrupted = interruption.aborted && completed + failed < total;
          if (wasInterrupted) shell.exitCode = EXIT.interrupted;
          else shell.exitCode = isDone ? EXIT.ok : EXIT.failed;
        };
      },
      onResult(result) {
        closing.add(result);
        if (result.state === "completed") completedAt.push(result.position);
      },
      notify(news) {
        clearBar();
        shell.say(news);
      },
      print(line) {
        clearBar();
        return shell.write(line);
      },
    });
  try {
    await shell.reportingUsage(write);
  } catch (error) {
    // A batch that was interrupted after it started ends with its summary, and not with an error.
    const hasStarted = finish !== undefined;
    if (!interruption.aborted || !hasStarted) throw error;
  } finally {
    await finish?.();
  }
}

/** Erases the progress bar before other output. The next repaint draws it again below that output. */
function clearBar(): void {
  if (process.stderr.isTTY) process.stderr.write("\r\x1b[K");
}

/** Returns the function that removes the bar. Without a terminal, a plain progress line is printed periodically. */
function showBar(progress: () => BatchProgress, startedAt: number): () => void {
  const { isTTY } = process.stderr;
  const options = {
    barsize: 20,
    clearOnComplete: isTTY,
    forceRedraw: true,
    linewrap: true,
    noTTYOutput: true,
    notTTYSchedule: PLAIN_LINE_MS,
  };
  const bar = new SingleBar(
    { ...options, format: isTTY ? "{bar} {line}" : "{line}", gracefulExit: false, stream: process.stderr },
    Presets.shades_classic,
  );
  const payload = (): object => ({ line: progressLine(progress(), performance.now() - startedAt) });
  const repaint = (): void => bar.update(progress().completed + progress().failed, payload());
  bar.start(progress().total, 0, payload());
  const timer = setInterval(repaint, REPAINT_MS);
  return () => {
    clearInterval(timer);
    repaint();
    bar.stop();
  };
}
