import { type Plan, planRun } from "../config/plan.ts";
import { untrustedWarnings } from "../config/untrusted.ts";
import type { Invocation } from "../domain/owner.ts";
import type { Parent } from "../domain/parent.ts";
import { parseArguments, type RunRequest } from "../domain/request.ts";
import { DEFAULT_CONCURRENCY } from "../domain/tools.ts";
import { hasPrice } from "../domain/usage.ts";
import { invalid } from "../input/issues.ts";
import type { Manager } from "../runs/manager.ts";
import { hasShutDown, ignore, SubagentError } from "../shared/errors.ts";
import type { Backend } from "./backend.ts";
import { checkTasks, type Source } from "./check.ts";
import { dispatch } from "./dispatch.ts";
import { openLocalBackend } from "./local-backend.ts";
import { type BatchProgress, count, newTally } from "./progress.ts";
import { type BatchResult, BatchSettings, type Task, type TaskResult, verificationOf } from "./task.ts";
import { TaskList } from "./task-list.ts";

const MOST_WORKERS = 16;
/** These boot while the input is checked. More could be wasted, since the number of tasks is not known yet. */
const EARLY_WORKERS = 2;

export interface CheckedBatch {
  progress(): BatchProgress;
  isResumed: boolean;
  answers: TaskList["answers"];
  /** About the settings, roles and selectors that its tasks use. */
  warnings: string[];
}

export interface BatchControl {
  signal?: AbortSignal;
  /** Ends the batch after `onStart`, with nothing run or changed. */
  isDryRun?: boolean;
  invocation?: Invocation;
  /** Called when the tasks have been checked, and before any runs. To throw here cancels the batch. */
  onStart?(batch: CheckedBatch): void | Promise<void>;
  /** Called with what the user should know at once about a queue and its workers. */
  onNews?(news: string): void;
}

export function sharingOf({ concurrency = DEFAULT_CONCURRENCY, runsPerWorker }: BatchSettings): {
  concurrency: number;
  runsPerWorker: number;
} {
  return { concurrency, runsPerWorker: Math.min(concurrency, runsPerWorker ?? Math.ceil(concurrency / MOST_WORKERS)) };
}

/** One result for each task: first those of earlier sittings, then the rest as they settle. */
export async function* runBatch(
  manager: Manager,
  parent: Parent,
  source: Source,
  given: BatchSettings,
  { isDryRun = false, invocation, ...control }: BatchControl,
): AsyncGenerator<BatchResult> {
  const settings = parseArguments(BatchSettings, given);
  if (manager.isDisposed) throw hasShutDown();
  const signal = AbortSignal.any([manager.stopping, ...(control.signal ? [control.signal] : [])]);
  const { concurrency, runsPerWorker } = sharingOf(settings);
  const remote = settings.queue && { url: settings.queue, ...(await import("../cluster/coordinator/coordinator.ts")) };
  if (!isDryRun && !remote)
    manager.warm(Math.min(concurrency, EARLY_WORKERS * runsPerWorker), parent, { runsPerWorker });
  const opening = TaskList.open(manager.store, parent.cwd, settings, { isDryRun, invocation });
  const tally = newTally();
  let backend: Backend | undefined;
  let isFinished = false;
  let closing: Promise<void> | undefined;
  // Disposal cannot wait for the loop below, whose consumer may be the very code that is disposing.
  const close = (): Promise<void> => {
    closing ??= Promise.resolve(backend?.close())
      .then(() => opening)
      .then((queue) => (isDryRun ? undefined : queue.close(isFinished)), ignore);
    return closing;
  };
  const withdraw = manager.beforeClosing(close);
  try {
    const queue = await opening;
    const warnings = new Set(untrustedWarnings({ ...parent, agentDir: manager.installation.agentDir }));
    const verification = verificationOf(settings);
    const planner = remote ? remote.asPlanner(parent) : parent;
    const check = async (request: RunRequest): Promise<Plan> => {
      const plan = await planRun(request, planner, manager.installation, { verification });
      const unpriced = [plan.session, ...plan.fallbacks].flatMap(({ model }) => checkPrice(model, settings));
      for (const warning of [...plan.warnings, ...unpriced]) warnings.add(warning);
      return plan;
    };
    const tasks = checkTasks(source, check, settings);
    if (!settings.streaming) await queue.load(tasks, isDryRun);
    const tell = control.onNews ?? ignore;
    const shared = { manager, parent, queue, settings, concurrency, runsPerWorker, plan: check, tell };
    const context = { ...shared, ...(await queue.spentBefore()) };
    const opened = remote ? await remote.openQueue(remote.url, context) : openLocalBackend(context);
    backend = opened;
    const progress = (): BatchProgress => ({
      ...tally,
      ...opened.activity(),
      total: queue.total,
      resumed: queue.total - queue.pending,
    });
    const { isResumed, answers } = queue;
    await control.onStart?.({ progress, isResumed, answers, warnings: [...warnings, ...opened.warnings] });
    if (isDryRun) return;
    await queue.begin();
    await opened.begin();

    const performer = {
      take: (): Task | undefined => queue.take() ?? void (queue.isLoaded && opened.seal?.()),
      perform: opened.perform.bind(opened),
      arrivals: settings.streaming ? queue.follow(tasks) : undefined,
      isHalted: () => !!opened.halt,
    };
    const report = (result: TaskResult): BatchResult => {
      count(result, tally);
      return queue.withProvenance(result);
    };
    // These stay pending if the batch halts, since the verify command may be at fault.
    const doubtful: TaskResult[] = [];
    for (const results of [queue.settled(), dispatch(performer, opened.width, signal)]) {
      for await (const result of results) {
        if (queue.failedLikeBaseline(result)) doubtful.push(result);
        else yield report(result);
      }
    }
    const { halt } = opened;
    if (halt) throw new SubagentError("AGENT_FAILED", `The batch halted, since ${halt.reason}`, { cause: halt.cause });
    for (const result of signal.aborted ? [] : doubtful) {
      if (tally.completed > 0) await queue.confirmFailure(result);
      yield report(result);
    }
    if (!queue.isLoaded || tally.completed + tally.failed < queue.total)
      throw new SubagentError("CANCELLED", "The batch was stopped before its end.");
    isFinished = !opened.activity().reached;
  } finally {
    // It may have been opened after disposal began.
    await backend?.close();
    await close().finally(withdraw);
  }
}

/** A virtual model has no price of its own, but those that it chooses may have. */
function checkPrice(model: Plan["session"]["model"], { maxCostUsd, maxTokens }: BatchSettings): string[] {
  if (!maxCostUsd || hasPrice(model)) return [];
  const problem = `${model.provider}/${model.id} has no price, so a cost cap`;
  const remedy = 'Use --max-tokens (maxTokens), or give the model a "cost" in models.json';
  if (model.api === "pi-virtual") return [`${problem} holds only if the models that it chooses have one.`];
  if (maxTokens) return [`${problem} does not hold it back. The cap on tokens does.`];
  throw invalid(`${problem} cannot work. ${remedy}`);
}
