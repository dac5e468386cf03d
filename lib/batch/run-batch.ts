import { untrustedWarnings } from "../config/untrusted.ts";
import type { BatchCommand } from "../domain/batch.ts";
import type { Parent } from "../domain/parent.ts";
import { parseArguments } from "../domain/request.ts";
import { DEFAULT_CONCURRENCY } from "../domain/tools.ts";
import type { Manager } from "../runs/service/manager.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import { invalid } from "../shared/input/issues.ts";
import type { Backend, BackendKind } from "./backend.ts";
import { dispatch, type Step } from "./dispatch.ts";
import { Planner } from "./planner.ts";
import { probeChecks } from "./probe-check.ts";
import { type BatchProgress, count, newTally } from "./progress.ts";
import { type BatchResult, BatchSettings, type TaskResult } from "./task.ts";
import { bestResults, checkBestOf } from "./tasks/best-of.ts";
import { type CheckedTask, checkTasks, type Source } from "./tasks/check.ts";
import type { Workload } from "./tasks/selection.ts";
import { TaskList } from "./tasks/task-list.ts";

const MOST_WORKERS = 16;
/** These boot while the input is checked. More could be wasted, since the number of tasks is not known yet. */
const EARLY_WORKERS = 2;

export interface CheckedBatch {
  progress(): BatchProgress;
  isResumed: boolean;
  /** Whether the task at this position is one that the invocation is to run, which `sample` and `only` limit. */
  isChosen(position: number): boolean;
  workload: Workload;
  usesWorktrees: boolean;
  answers: TaskList["answers"];
  /** About the settings, roles and selectors that its tasks use. */
  warnings: string[];
}

export interface BatchControl {
  backendFor(settings: BatchSettings): Promise<BackendKind>;
  signal?: AbortSignal;
  /** Ends the batch after `onStart`, with nothing run or changed. */
  isDryRun?: boolean;
  invocation?: BatchCommand;
  /** Called when the tasks have been checked, and before any runs. Throwing here cancels the batch. */
  onStart?(batch: CheckedBatch): void | Promise<void>;
  /** Called with what the user should know at once about a queue and its nodes. */
  notify?(message: string): void;
}

export function sharingOf({ concurrency = DEFAULT_CONCURRENCY, runsPerWorker }: BatchSettings): {
  concurrency: number;
  runsPerWorker: number;
} {
  return { concurrency, runsPerWorker: Math.min(concurrency, runsPerWorker ?? Math.ceil(concurrency / MOST_WORKERS)) };
}

/** One invocation of a batch. It yields a result for each task: first the stored ones, then the rest as they settle. */
export async function* runBatch(
  manager: Manager,
  parent: Parent,
  source: Source,
  given: BatchSettings,
  { isDryRun = false, invocation, notify = ignore, ...control }: BatchControl,
): AsyncGenerator<BatchResult> {
  const settings = parseArguments(BatchSettings, given);
  checkBestOf(settings);
  if (settings.sample && settings.streaming)
    throw invalid("A sample is drawn from all the tasks, so it cannot be used with streaming");
  if (settings.only && settings.streaming)
    throw invalid("The keys of only are checked against all the tasks, so it cannot be used with streaming");
  if (settings.only && settings.fresh)
    throw invalid("--fresh forgets every task's result, and --only runs its tasks again anyway. Leave out --fresh");
  const signal = AbortSignal.any([manager.stopping, ...(control.signal ? [control.signal] : [])]);
  const kind = await control.backendFor(settings);
  if (manager.isDisposed) throw hasShutDown();
  const sharing = sharingOf(settings);
  if (kind.isLocal && !isDryRun) warmForBatch(manager, parent, EARLY_WORKERS * sharing.runsPerWorker, sharing);
  const opening = TaskList.open(manager.store, parent.cwd, settings, { isDryRun, invocation });
  let opened: Backend | undefined;
  let isFinished = false;
  let closing: Promise<unknown> | undefined;
  // Disposal cannot wait for the loop below, whose consumer may be the very code that is disposing.
  const close = (): Promise<unknown> => {
    closing ??= Promise.resolve(opened?.close())
      .then(() => opening)
      .then((taskList) => (isDryRun ? undefined : taskList.close(isFinished)), ignore)
      .then(() => manager.emit("batchEnded"));
    return closing;
  };
  const cancelClosing = manager.beforeClosing(close);
  try {
    const taskList = await opening;
    const { selection } = taskList;
    settings.sandbox = taskList.sandbox;
    const planner = new Planner(kind.plannerFor(parent), manager.installation, settings);
    const tasks = checkTasks(source, planner, settings);
    if (!settings.streaming) await taskList.load(tasks, isDryRun);
    const spent = await taskList.spentBefore();
    const backend = await kind.open({ manager, parent, taskList, planner, settings, notify, ...sharing, ...spent });
    opened = backend;

    const tally = newTally();
    const progress = (): BatchProgress => ({ ...tally, ...backend.activity(), ...taskList.size });
    const untrusted = untrustedWarnings({ ...parent, agentDir: manager.installation.agentDir });
    const warnings = [...untrusted, ...planner.warnings, ...backend.warnings];
    await control.onStart?.({
      progress,
      warnings,
      isResumed: taskList.isResumed,
      answers: taskList.answers,
      isChosen: (position) => selection.has(position),
      workload: selection.workload(),
      usesWorktrees: planner.usesWorktrees,
    });
    if (isDryRun) return;
    await taskList.begin();
    await backend.begin();

    let chosen = 0;
    const passedSample: string[] = [];
    const attempts = resultsOf(taskList, settings.streaming ? tasks : undefined, backend, signal);
    for await (const result of bestResults(attempts, settings, manager)) {
      count(result, result.id && result.changes ? taskList.stored.run(result.id) : undefined, tally);
      if (taskList.wasMachineFailure(result)) tally.resumable++;
      if (selection.has(result.position)) chosen++;
      if (settings.sample && selection.has(result.position) && result.state === "completed" && result.id)
        passedSample.push(result.id);
      yield result;
    }
    const { total } = taskList.size;
    if (!taskList.isLoaded || chosen < selection.workload().chosen)
      throw new SubagentError("CANCELLED", "The batch was stopped before its end.");
    if (notify !== ignore) await probeChecks(passedSample, { manager, parent, signal }, notify);
    const hasAllResults = tally.completed + tally.failed === total && !taskList.holdsUnfinished;
    isFinished = hasAllResults && !backend.activity().reached && tally.resumable === 0;
  } finally {
    // The backend may have been opened after disposal began.
    await opened?.close();
    await close().finally(cancelClosing);
  }
}

/** Boots workers for this many of a batch's runs, whatever the five tools' own limits are. */
export function warmForBatch(
  manager: Manager,
  parent: Parent,
  runs: number,
  sharing: ReturnType<typeof sharingOf>,
): void {
  manager.warm(runs, parent, { ...sharing, detach: false });
}

/** `arriving` are the tasks of a streaming source. Throws if the backend halts. */
async function* resultsOf(
  taskList: TaskList,
  arriving: AsyncIterable<CheckedTask> | undefined,
  backend: Backend,
  signal: AbortSignal,
): AsyncGenerator<BatchResult> {
  async function* steps(): AsyncGenerator<Step<TaskResult>> {
    for await (const task of arriving ?? [undefined]) {
      if (task) await taskList.add([task], false);
      for (const result of taskList.takeSettled()) yield async () => result;
      for (const pending of taskList.takePending()) yield (cutShort) => backend.execute(pending, cutShort);
    }
    taskList.isLoaded = true;
    backend.endOfTasks?.();
  }
  const limits = { concurrency: backend.concurrency, isHalted: () => !!backend.halt };
  // These failures may be the verify command's fault. If the batch halts, their tasks stay pending.
  const doubtful: TaskResult[] = [];
  let hasCompleted = false;
  for (const results of [taskList.takeSettled(), taskList.heldResults(), dispatch(steps(), limits, signal)]) {
    for await (const result of results) {
      hasCompleted ||= result.state === "completed";
      if (taskList.failedLikeBaseline(result)) doubtful.push(result);
      else yield taskList.withProvenance(result);
    }
  }
  const { halt } = backend;
  if (halt) throw new SubagentError("AGENT_FAILED", `The batch halted, since ${halt.reason}`, { cause: halt.cause });
  for (const result of signal.aborted ? [] : doubtful) {
    if (hasCompleted) await taskList.confirmFailure(result);
    yield taskList.withProvenance(result);
  }
}
