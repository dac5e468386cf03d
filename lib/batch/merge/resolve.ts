// Applies, discards or undoes the changes of one run or many. To *resolve* a run's changes is to do one of those three,
// or to say why not.
//
//   1. Each ID becomes the runs that it means now. Those on which the action has work to do are *due*.
//   2. The due runs are grouped by the checkout that they go to, which is their *target*.
//   3. Under each target's lock, the action is performed on all its runs together.
//   4. The runs' resolutions are summed up as one for each ID.

import { resolve as absolutePath } from "node:path";
import { changeStateOf, inFiles } from "../../domain/changes/applied.ts";
import type { ChangeAction } from "../../domain/changes/apply.ts";
import type { Repository, Worktree } from "../../domain/changes/worktree.ts";
import type { RunRecord } from "../../domain/record.ts";
import { withCheckoutLock } from "../../git/checkout/lock.ts";
import { Git } from "../../git/git.ts";
import { isGone } from "../../git/layout.ts";
import { findRepository } from "../../git/repository.ts";
import { SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { isInside, realPath } from "../../shared/paths.ts";
import { ApplyLog } from "../../store/applies/apply-log.ts";
import { settleAbandoned, settlePending } from "../../store/applies/settle-apply.ts";
import type { RunStore } from "../../store/run-store.ts";
import { applyToBranch } from "./branch/branch.ts";
import { hasChanges, type MergeContext, type MergeControl, type MergeOptions, type MergeRequest } from "./context.ts";
import { deleteMergedBranches } from "./delete-branches.ts";
import { discard, discardRelated, undoDiscards } from "./discard.ts";
import { applyToFiles } from "./files/apply.ts";
import { migrateJournals } from "./migrate-journals.ts";
import { BrokenWithoutChanges } from "./queue/queue.ts";
import { recordRefusals } from "./refusals.ts";
import { isDone, type Resolutions, type Resolved, refused, sameForAll } from "./resolution.ts";
import { type DueRun, type SelectedRun, selectRun, selectTask, type Task } from "./select.ts";
import { undoApplies } from "./undo.ts";

/** Gives a resolution for each ID, in their order, which is also the order of applying. One refusal stops no other. */
export async function resolveChanges(
  store: RunStore,
  action: ChangeAction,
  ids: string[],
  options: MergeOptions,
  control: MergeControl,
): Promise<Resolved[]> {
  try {
    const unsettled = await settleAbandoned(store, control.onProgress);
    if (options.message && !options.branch) throw invalid("--message needs --branch, since only that makes commits");
    const into = options.into ? await findRepository(absolutePath(options.into), "name another directory") : undefined;
    const request = { ...control, store, action, options, into };

    const tasks = await Promise.all(ids.map((id) => selectTask(id, unsettled, request)));
    return await resolveTasks(tasks, request);
  } catch (error) {
    if (!control.signal.aborted) throw error;
    throw new SubagentError("CANCELLED", "It was stopped. The same command goes on, and repeats no repair.");
  }
}

async function resolveTasks(tasks: Task[], request: MergeRequest): Promise<Resolved[]> {
  const { action, options, store } = request;
  const runs = tasks.flatMap((task) => task.runs);
  const performed = new Map<string, Resolved>();
  for (const { target, ids } of groupByTarget(dueAmong(runs, request), request)) {
    const context = { ...request, target, git: new Git(target.root), log: new ApplyLog(store, target.root) };
    const inTarget = await withTargetLocked(context, () => resolveInTarget(ids, context));
    for (const resolved of inTarget) performed.set(resolved.id, resolved);
  }
  const resolvedOf = (run: SelectedRun): Resolved => {
    if (run.kind === "resolved") return run.resolved;
    return performed.get(run.id) ?? { id: run.id, record: run.record, outcome: "unchanged" };
  };

  const all = runs.map(resolvedOf);
  if (action === "discard" && !options.dryRun) await discardRelated(all, request);
  const keptBranches = options.deleteBranches && !options.dryRun ? await deleteMergedBranches(all, store) : undefined;
  return tasks.map((task) => sumUp(task, task.runs.map(resolvedOf), keptBranches));
}

/** After an apply, a batch's `undo` reverses that, and leaves unchanged what the user discarded. */
function dueAmong(runs: SelectedRun[], { action, options }: MergeRequest): DueRun[] {
  const due = runs.filter((run) => run.kind === "due");
  const undoesBatchApply =
    action === "undo" && options.isBatch && due.some(({ record }) => changeStateOf(record) === "applied");
  return undoesBatchApply ? due.filter(({ record }) => !record.discarded) : due;
}

function groupByTarget(runs: DueRun[], request: MergeRequest): Iterable<{ target: Repository; ids: Set<string> }> {
  const groups = new Map<string, { target: Repository; ids: Set<string> }>();
  for (const { id, record } of runs) {
    const { root, rootId, commonDir } = targetOf(record, request);
    const group = groups.get(rootId ?? root) ?? { target: { root, rootId, commonDir, prefix: "" }, ids: new Set() };
    group.ids.add(id);
    groups.set(rootId ?? root, group);
  }
  return groups.values();
}

/** The checkout that a run started from. An undo goes where the run was applied: the caller's checkout, or the latest. */
function targetOf(record: RunRecord, { action, into, cwd }: MergeRequest): Omit<Repository, "prefix"> {
  if (into) return into;
  const places = action === "undo" ? inFiles(record) : [];
  const aroundCaller = places.filter(({ root }) => cwd && isInside(root, realPath(cwd)));
  const nearest = aroundCaller.toSorted((a, b) => a.root.length - b.root.length).at(-1);
  // A run is due only if it has had a worktree.
  const worktree = (record.checkout ?? record.discarded?.checkout) as Worktree;
  return nearest ?? places.at(-1) ?? worktree;
}

/** A dry run writes nothing, and takes no lock. */
function withTargetLocked<T>(context: MergeContext, work: () => Promise<T>): Promise<T> {
  const { store, target, options, signal, onProgress } = context;
  if (options.dryRun) return work();
  const onWait = (): void => onProgress?.(`Waiting for another apply in ${target.root}`);
  return withCheckoutLock(target, { signal, onWait }, async () => {
    // A process that was killed while this one waited for the lock may have left a pending entry in the log.
    const settled = await settlePending(store, target.root);
    if (settled?.outcome === "mixed") onProgress?.(settled.message);
    await migrateJournals(context);
    return work();
  });
}

async function resolveInTarget(ids: Set<string>, context: MergeContext): Promise<Resolved[]> {
  const { action, options, target, signal } = context;
  // Another process may have changed the records before this one had the lock.
  const runs: SelectedRun[] = [];
  for (const id of ids) runs.push(await selectRun(id, context));
  // A run may have been named twice, by its own ID and by a repair's.
  const byOwnId = new Map(runs.filter((run) => run.kind === "due").map(({ record }) => [record.id, record]));
  const due = [...byOwnId.values()];

  const resolutions = await perform(due, context).catch((error) => {
    const endsCommand = error instanceof BrokenWithoutChanges || error.code === "INVALID_METADATA" || signal.aborted;
    if (endsCommand) throw error;
    return sameForAll(due, refused(error));
  });
  const where = action === "discard" ? {} : { target: options.branch ?? target.root };
  return runs.map((run) => {
    if (run.kind === "resolved") return run.resolved;
    const { id, record } = run;
    return { id, record, ...where, ...(resolutions.get(record.id) ?? { outcome: "unchanged" }) };
  });
}

async function perform(runs: RunRecord[], context: MergeContext): Promise<Resolutions> {
  const { action, options, store } = context;
  if (action === "apply") return apply(runs, context);
  if (action === "undo") return undo(runs, context);
  return options.dryRun ? sameForAll(runs, { outcome: "discarded" }) : discard(runs, store);
}

async function apply(runs: RunRecord[], context: MergeContext): Promise<Resolutions> {
  const { branch, dryRun } = context.options;
  const changed = runs.filter(hasChanges);
  if (changed.length === 0) return new Map();
  await refuseIfGone(context.target);
  const resolutions = branch ? await applyToBranch(changed, branch, context) : await applyToFiles(changed, context);
  if (!dryRun) await recordRefusals(changed, resolutions, context.store);
  return resolutions;
}

/** Reverses whichever was done to each run: a discard or an apply. */
async function undo(runs: RunRecord[], context: MergeContext): Promise<Resolutions> {
  const { options, store, target } = context;
  const discarded = runs.filter((run) => run.discarded);
  const applied = runs.filter(hasChanges);
  const restored = options.dryRun ? sameForAll(discarded, { outcome: "undone" }) : await undoDiscards(discarded, store);
  if (applied.length === 0) return restored;
  await refuseIfGone(target);
  return new Map([...restored, ...(await undoApplies(applied, context))]);
}

async function refuseIfGone(target: Repository): Promise<void> {
  if (!(await isGone(target))) return;
  const remedy = "Restore it, or name another checkout with --into.";
  throw new SubagentError("WORKTREE_FAILED", `${target.root} no longer exists. ${remedy}`);
}

/** One resolution for the ID that the caller gave. `keptBranches` has, by run ID, why a branch could not be deleted. */
function sumUp(task: Task, ofRuns: Resolved[], keptBranches?: Map<string, string>): Resolved {
  const chosen = mostTelling(ofRuns);
  const summary: Resolved = { files: chosen.record?.changes?.files, ...chosen, id: task.id };

  const whyKept = keptBranches?.get(chosen.id);
  if (whyKept) summary.reason = `Its branch stays: ${whyKept}`;
  const isOfLaterRun = chosen.id !== task.id && chosen.record?.id !== task.id;
  if (isOfLaterRun) summary.latest = chosen.record?.id;
  const warnings = ofRuns.flatMap(({ warnings = [] }) => warnings);
  if (task.warning) warnings.push(task.warning);
  if (warnings.length > 0) summary.warnings = warnings;
  return summary;
}

/** A refusal, or else something that was done, and of several the newest. */
function mostTelling(ofRuns: Resolved[]): Resolved {
  return (
    ofRuns.findLast(({ outcome }) => outcome === "refused" || outcome === "skipped") ??
    ofRuns.findLast(({ outcome }) => isDone(outcome)) ??
    ofRuns.findLast(({ outcome }) => outcome === "already") ??
    (ofRuns.at(-1) as Resolved)
  );
}
