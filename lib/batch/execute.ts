import { onAbort } from "../../protocol/waiting.ts";
import type { Run } from "../runs/run.ts";
import { STOPPED } from "../runs/states.ts";
import type { TaskQueue } from "./queue.ts";
import { type BatchResult, notStarted, resultOf, type Task } from "./task.ts";
import type { Throttle } from "./throttle.ts";

interface Execution {
  launch(task: Task, runId: string): Promise<Run>;
  concurrency: number;
  throttle: Throttle;
  running: Set<Run>;
  signal: AbortSignal;
}

/** A result that the consumer has not taken keeps its slot, so a slow consumer slows the batch instead of filling memory. */
export async function* executeTasks(
  queue: TaskQueue,
  { launch, concurrency, throttle, running, signal }: Execution,
): AsyncGenerator<BatchResult> {
  let isHalted = false;
  const ready: BatchResult[] = [];
  const active = new Set<Promise<void>>();
  let trouble: unknown;
  let wake = (): void => {};
  const stop = (): void => {
    isHalted = true;
    for (const run of running) run.ending.offer(STOPPED);
  };
  // What refuses one checked task, such as a full disk, would refuse them all.
  const giveUp = (error: unknown): undefined => {
    trouble ??= error;
    stop();
  };
  const perform = async (task: Task): Promise<void> => {
    const run = await launch(task, await queue.claim(task));
    running.add(run);
    if (isHalted) run.ending.offer(STOPPED);
    const detail = await run.finished;
    running.delete(run);
    if (detail.state !== "stopped" || !isHalted) ready.push(resultOf(task.key, detail));
  };

  const forget = onAbort(signal, stop);
  try {
    for (;;) {
      const task =
        !signal.aborted && !isHalted && active.size + ready.length < concurrency
          ? await queue.take().catch(giveUp)
          : undefined;
      if (task && throttle.isExhausted) ready.push(notStarted(task.key));
      else if (task) {
        const work: Promise<void> = perform(task)
          .catch(giveUp)
          .finally(() => active.delete(work) && wake());
        active.add(work);
      } else if (ready.length > 0) yield ready.shift() as BatchResult;
      else if (active.size > 0)
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      else break;
    }
    if (trouble) throw trouble;
  } finally {
    forget();
    stop();
    await Promise.all(active);
  }
}
