import { untrustedWarnings } from "../config/untrusted.ts";
import type { BatchCommand } from "../domain/batch.ts";
import type { Parent } from "../domain/parent.ts";
import { parseArguments } from "../domain/request.ts";
import { DEFAULT_CONCURRENCY } from "../domain/tools.ts";
import type { Manager } from "../runs/service/manager.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import { invalid } from "../shared/input/issues.ts";
import { settleAbandoned } from "../store/applies/settle-apply.ts";
import type { StoredBatch } from "../store/stored-batch.ts";
import type { Backend, BackendKind } from "./backend.ts";
import { dispatch, type Step } from "./dispatch.ts";
import { Planner } from "./planner.ts";
import { probeChecks } from "./probe-check.ts";
import { type BatchProgress, count, newTally, type Tally } from "./progress.ts";
import { type BatchResult, BatchSettings, type CheckedTask, type TaskResult } from "./task.ts";
import { bestResults } from "./tasks/best-of.ts";
import { checkTasks, type Source } from "./tasks/check.ts";
import { type Invocation, LockedBatch } from "./tasks/locked-batch.ts";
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

interface RunningBatch {
  manager: Manager;
  stored: StoredBatch;
  settings: BatchSettings;
  taskList: TaskList;
  backend: Backend;
  signal: AbortSignal;
}

/** One invocation of a batch. It yields a result for each task: first the stored ones, then the rest as they settle. */
export async function* runBatch(
  manager: Manager,
  parent: Parent,
  source: Source,
  given: BatchSettings,
  control: BatchControl,
): AsyncGenerator<BatchResult> {
  const { isDryRun = false, invocation: command, notify = ignore } = control;
  const settings = parseSettings(given);
  const signal = AbortSignal.any([manager.stopping, ...(control.signal ? [control.signal] : [])]);
  const kind = await control.backendFor(settings);
  if (manager.isDisposed) throw hasShutDown();
  const sharing = sharingOf(settings);
  if (kind.isLocal && !isDryRun) warmForBatch(manager, parent, EARLY_WORKERS * sharing.runsPerWorker, sharing);

  const invocation: Invocation = { store: manager.store, cwd: parent.cwd, settings, command, isDryRun, notify };
  const locking = LockedBatch.open(invocation);
  const recovering = locking.then(() => recover(invocation));
  let opened: Backend | undefined;
  let isFinished = false;
  let closing: Promise<void> | undefined;
  const close = async (): Promise<void> => {
    // The generator awaits these three too, and throws their errors. Disposal must go on despite them.
    await opened?.close().catch(ignore);
    await recovering.catch(ignore);
    const batch = await locking.catch(ignore);
    await batch?.close(isFinished);
    manager.emit("batchEnded");
  };
  const closeOnce = (): Promise<void> => {
    closing ??= close();
    return closing;
  };
  // Disposal cannot wait for this generator, whose consumer may be the very code that is disposing.
  const cancelClosing = manager.beforeClosing(closeOnce);
  try {
    const [batch] = await Promise.all([locking, recovering]);
    settings.sandbox = batch.sandbox;
    const taskList = await TaskList.open(batch.stored, invocation);
    const planner = new Planner(kind.parentForPlanning(parent), manager.installation, settings);
    const tasks = checkTasks(source, planner, settings);
    if (!settings.streaming) await taskList.load(tasks);
    const { hasRunTasks, ...spent } = await batch.spentBefore();
    const backend = await kind.open({
      manager,
      parent,
      batch,
      taskList,
      planner,
      settings,
      notify,
      ...sharing,
      ...spent,
    });
    opened = backend;

    const { selection } = taskList;
    const tally = newTally();
    const untrusted = untrustedWarnings({ ...parent, agentDir: manager.installation.agentDir });
    await control.onStart?.({
      progress: () => ({ ...tally, ...backend.activity(), ...taskList.size }),
      warnings: [...untrusted, ...planner.warnings, ...backend.warnings],
      isResumed: taskList.isResumed || hasRunTasks,
      answers: taskList.answers,
      isChosen: (position) => selection.has(position),
      workload: selection.workload(),
      usesWorktrees: planner.usesWorktrees,
    });
    if (isDryRun) return;
    await batch.begin(taskList.isLoaded ? taskList.size.total : undefined);
    await backend.begin();

    const running: RunningBatch = { manager, stored: batch.stored, settings, taskList, backend, signal };
    const attempts = attemptResults(running, settings.streaming ? tasks : undefined);
    const passedSample = yield* tallied(bestResults(attempts, settings, manager), tally, running);
    // Only a front end that can show the probe's findings is worth its time.
    if (control.notify) await probeChecks(passedSample, { manager, parent, signal }, notify);
    const hasAllResults = tally.completed + tally.failed === taskList.size.total && !taskList.holdsUnfinished;
    isFinished = hasAllResults && !backend.activity().reached && tally.resumable === 0;
  } finally {
    try {
      // The backend may have been opened after disposal began.
      await opened?.close();
    } finally {
      await closeOnce().finally(cancelClosing);
    }
  }
}

export function sharingOf({ concurrency = DEFAULT_CONCURRENCY, runsPerWorker }: BatchSettings): {
  concurrency: number;
  runsPerWorker: number;
} {
  return { concurrency, runsPerWorker: Math.min(concurrency, runsPerWorker ?? Math.ceil(concurrency / MOST_WORKERS)) };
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

function parseSettings(given: BatchSettings): BatchSettings {
  const settings = parseArguments(BatchSettings, given);
  const { models, bestOf = 0, sample, only, streaming, fresh } = settings;
  if (models && bestOf < models.length)
    throw invalid(
      `--models names ${models.length}, which take turns at a task's attempts. Give --best-of ${models.length} or more`,
    );
  if (sample && streaming) throw invalid("A sample is drawn from all the tasks, so it cannot be used with streaming");
  if (only && streaming)
    throw invalid("The keys of only are checked against all the tasks, so it cannot be used with streaming");
  if (only && fresh)
    throw invalid("--fresh forgets every task's result, and --only runs its tasks again anyway. Leave out --fresh");
  return settings;
}

/** Settles the runs and the applies of managers that have died, so that tasks are judged by what became of them. */
async function recover({ store, isDryRun }: Invocation): Promise<void> {
  if (isDryRun) return;
  await store.reconcileAll();
  await settleAbandoned(store);
}

/** Counts the results as they pass, and returns the IDs of a sample's completed runs. Throws if any result is missing. */
async function* tallied(
  results: AsyncIterable<BatchResult>,
  tally: Tally,
  { stored, settings, taskList }: RunningBatch,
): AsyncGenerator<BatchResult, string[]> {
  const { selection } = taskList;
  const passedSample: string[] = [];
  let chosen = 0;
  for await (const result of results) {
    const { id, state, changes, position } = result;
    const needsRecord = !!changes || state === "failed";
    count(result, id && needsRecord ? stored.run(id) : undefined, tally);
    if (selection.has(position)) {
      chosen++;
      if (settings.sample && state === "completed" && id) passedSample.push(id);
    }
    yield result;
  }
  if (!taskList.isLoaded || chosen < selection.workload().chosen)
    throw new SubagentError("CANCELLED", "The batch was stopped before its end.");
  return passedSample;
}

/** The result of each attempt at each task. `arriving` are the tasks of a streaming source. Throws if the backend halts. */
async function* attemptResults(
  running: RunningBatch,
  arriving: AsyncIterable<CheckedTask> | undefined,
): AsyncGenerator<BatchResult> {
  const { manager, stored, taskList, backend, signal } = running;
  const limits = { concurrency: backend.concurrency, isHalted: () => !!backend.halt };
  const executed = dispatch(stepsOf(running, arriving), limits, signal);
  // A failure like an untouched worktree's may be the verify command's fault. If the batch halts, its task stays pending.
  const doubtful = new Map<string, TaskResult>();
  let hasCompleted = false;
  for (const results of [taskList.takeSettled(), taskList.heldResults(), executed]) {
    for await (const result of results) {
      const { id, state, error } = result;
      hasCompleted ||= state === "completed";
      if (id && error?.code === "VERIFY_FAILED" && stored.run(id)?.cause === "baseline") doubtful.set(id, result);
      else yield taskList.withProvenance(result);
    }
  }
  const { halt } = backend;
  if (halt) throw new SubagentError("AGENT_FAILED", `The batch halted, since ${halt.reason}`, { cause: halt.cause });
  if (signal.aborted) return;
  for (const [id, result] of doubtful) {
    // The command can be passed, so the failure is the task's own, and resuming the batch need not verify it again.
    if (hasCompleted) await manager.store.amend(id, () => ({ cause: undefined }));
    yield taskList.withProvenance(result);
  }
}

async function* stepsOf(
  { taskList, backend }: RunningBatch,
  arriving: AsyncIterable<CheckedTask> | undefined,
): AsyncGenerator<Step<TaskResult>> {
  function* listedSteps(): Generator<Step<TaskResult>> {
    for (const result of taskList.takeSettled()) yield async () => result;
    for (const task of taskList.takePending()) yield (signal) => backend.execute(task, signal);
  }
  yield* listedSteps();
  for await (const task of arriving ?? []) {
    await taskList.add([task]);
    yield* listedSteps();
  }
  taskList.isLoaded = true;
  backend.endOfTasks?.();
}
