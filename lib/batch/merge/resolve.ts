// The entry point for applying, discarding and undoing the changes of one run or many.

import { resolve } from "node:path";
import { changeStateOf, inFiles } from "../../domain/changes/applied.ts";
import type { ChangeAction, ChangeOutcome } from "../../domain/changes/apply.ts";
import type { Repository, Worktree } from "../../domain/changes/worktree.ts";
import type { RunRecord } from "../../domain/record.ts";
import { withCheckoutLock } from "../../git/checkout/lock.ts";
import { Git } from "../../git/git.ts";
import { isGone } from "../../git/layout.ts";
import { findRepository } from "../../git/repository.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { isInside, realPath } from "../../shared/paths.ts";
import { ApplyLog } from "../../store/applies/apply-log.ts";
import { refuseIfUnsettled, settleAbandoned, settlePending } from "../../store/applies/settle-apply.ts";
import type { RunStore } from "../../store/run-store.ts";
import { deleteSavedBranches } from "../../worktrees/branches.ts";
import { applyToBranch } from "./branch/branch.ts";
import {
  hasChanges,
  type MergeContext,
  type MergeControl,
  type Resolution,
  type Resolutions,
  refused,
  type Selection,
} from "./context.ts";
import { discard, restore } from "./discard.ts";
import { applyToFiles } from "./files/apply.ts";
import { type Meant, runsMeantBy } from "./latest-runs.ts";
import { migrateJournals } from "./migrate-journals.ts";
import { BrokenWithout } from "./queue/queue.ts";
import { recordRefusals } from "./refusals.ts";
import { foregoneResolution, readRun, relatedRuns } from "./select.ts";
import { findRecords } from "./submission.ts";
import { undoApplies } from "./undo.ts";

/** `record` is the run's before the action. It is absent if the run could not be read. */
export type Resolved = Resolution & { id: string; record?: RunRecord };

type Task = ({ kind: "meant"; id: string } & Meant) | { kind: "refused"; resolved: Resolved };

/** A run on which the action has work to do. `id` is the one that the caller gave, which may be a repair's. */
type Due = { stage: "due"; id: string; record: RunRecord };
type Progress = Due | { stage: "resolved"; resolved: Resolved };

/** Resolves to an outcome for each ID, in their order, which is also the order of applying. One refusal stops no other. */
export function resolveChanges(
  store: RunStore,
  action: ChangeAction,
  ids: string[],
  selection: Selection,
  control: MergeControl,
): Promise<Resolved[]> {
  return resolveTasks(store, action, ids, selection, control).catch((error) => {
    throw control.signal.aborted
      ? new SubagentError("CANCELLED", "It was stopped. The same command goes on, and repeats no repair.")
      : error;
  });
}

export function isDone(outcome: Resolution["outcome"]): boolean {
  return outcome === "applied" || outcome === "discarded" || outcome === "undone";
}

/** For a single run that the user named, having nothing to do is a refusal too. */
export function throwUnlessDone(
  { id, outcome, reason, isFound, code = "WORKTREE_FAILED", record }: Resolved,
  action: ChangeAction,
): void {
  if (isDone(outcome) || isFound) return;
  const isRepeat = outcome === "already" && action === "apply";
  const nothing = action === "undo" ? `Run ${id} has nothing to undo.` : `Run ${id} has no saved changes.`;
  throw new SubagentError(
    code,
    reason ??
      (isRepeat
        ? `The changes of run ${id} have been applied already. They are still in ${record?.changes?.patch}.`
        : nothing),
  );
}

/** The run whose conversation is told of the action. A later run may have been started from a shell, outside it. */
export async function runToReport(store: RunStore, { id, latest, record }: Resolved): Promise<RunRecord | undefined> {
  return record && latest ? (await store.find(id)).record : record;
}

export function outcomeOf({ record, code, isRepairable, isFound, ...outcome }: Resolved): ChangeOutcome {
  return outcome;
}

/** Acts on the runs that each ID means now, and gives one outcome for the ID. */
async function resolveTasks(
  store: RunStore,
  action: ChangeAction,
  ids: string[],
  selection: Selection,
  control: MergeControl,
): Promise<Resolved[]> {
  const unsettled = await settleAbandoned(store, control.onProgress);
  const read = async (id: string): Promise<Task> => {
    try {
      const meant = runsMeantBy(await store.lineage((await store.find(id)).record), action, selection);
      for (const { checkout: worktree } of meant.runs) if (worktree) refuseIfUnsettled(unsettled, worktree.root);
      return { kind: "meant", id, ...meant };
    } catch (error) {
      return { kind: "refused", resolved: { id, ...refused(error) } };
    }
  };
  const tasks = await Promise.all(ids.map(read));
  const runIds = tasks.flatMap((task) => (task.kind === "meant" ? task.runs.map(({ id }) => id) : []));
  const all = await resolveAll(store, action, [...new Set(runIds)], selection, control);
  const byId = new Map(all.map((resolved) => [resolved.id, resolved]));
  return tasks.map((task) => {
    if (task.kind === "refused") return task.resolved;
    const outcomes = task.runs.map(({ id }) => byId.get(id) as Resolved);
    const chosen = mostTelling(outcomes);
    const warnings = [...outcomes.flatMap(({ warnings = [] }) => warnings), ...(task.warning ? [task.warning] : [])];
    const latest = chosen.id !== task.id && chosen.record?.id !== task.id && { latest: chosen.record?.id };
    return { ...chosen, id: task.id, ...latest, ...(warnings.length > 0 && { warnings }) };
  });
}

/** Of the outcomes for one task's runs: a refusal, or else something that was done, and of several the newest. */
function mostTelling(outcomes: Resolved[]): Resolved {
  return (
    outcomes.findLast(({ outcome }) => outcome === "refused" || outcome === "skipped") ??
    outcomes.findLast(({ outcome }) => isDone(outcome)) ??
    outcomes.findLast(({ outcome }) => outcome === "already") ??
    (outcomes.at(-1) as Resolved)
  );
}

async function resolveAll(
  store: RunStore,
  action: ChangeAction,
  ids: string[],
  selection: Selection,
  control: MergeControl,
): Promise<Resolved[]> {
  if (selection.message && !selection.branch) throw invalid("--message needs --branch, since only that makes commits");
  const into = selection.into ? await findRepository(resolve(selection.into), "name another directory") : undefined;
  const read = async (id: string): Promise<Progress> => {
    try {
      const record = await readRun(store, id, selection);
      const resolution = foregoneResolution(record, action, selection, into?.root);
      return resolution ? { stage: "resolved", resolved: { id, record, ...resolution } } : { stage: "due", id, record };
    } catch (error) {
      return { stage: "resolved", resolved: { id, ...refused(error) } };
    }
  };
  const runs = new Map(await Promise.all([...new Set(ids)].map(async (id) => [id, await read(id)] as const)));
  const finish = ({ id, record }: Due, resolution: Resolution): void =>
    void runs.set(id, { stage: "resolved", resolved: { id, record, ...resolution } });
  const dueOf = (some: Iterable<Progress | undefined>): Due[] => [...some].filter((run) => run?.stage === "due");

  // After an apply, a batch's `undo` reverses that, and leaves alone what the user discarded.
  const hasApplied = dueOf(runs.values()).some(({ record }) => changeStateOf(record) === "applied");
  if (action === "undo" && selection.isBatch && hasApplied)
    for (const run of dueOf(runs.values())) if (run.record.discarded) finish(run, { outcome: "unchanged" });

  const targetOf = ({ record }: Due): Repository => into ?? defaultTarget(record, action, control.cwd);
  const keyOf = ({ root, rootId }: Repository): string => rootId ?? root;
  for (const group of Map.groupBy(dueOf(runs.values()), (run) => keyOf(targetOf(run))).values()) {
    const { root, rootId, commonDir } = targetOf(group[0] as Due);
    const target = { root, rootId, commonDir, prefix: "" };
    const context = {
      ...control,
      store,
      options: selection,
      target,
      git: new Git(root),
      log: new ApplyLog(store, root),
    };
    await withLock(context, async () => {
      // Another process may have changed the records before this one had the lock.
      for (const { id } of group) runs.set(id, await read(id));
      const due = dueOf(group.map(({ id }) => runs.get(id)));
      const records = [...new Map(due.map(({ record }) => [record.id, record])).values()];
      const resolutions = await perform(action, records, context).catch((error) => {
        if (error instanceof BrokenWithout || error.code === "INVALID_METADATA" || control.signal.aborted) throw error;
        return new Map(records.map(({ id }) => [id, refused(error)]));
      });
      const where = action !== "discard" && { target: selection.branch ?? root };
      for (const run of due) finish(run, { ...where, ...(resolutions.get(run.record.id) ?? { outcome: "unchanged" }) });
    });
  }

  const all = ids.map((id) => (runs.get(id) as Extract<Progress, { stage: "resolved" }>).resolved);
  const related = all.flatMap(({ record, outcome }) => (record && outcome !== "refused" ? record : []));
  if (action === "discard" && !selection.dryRun) await discardRelated(store, related, selection);
  if (selection.deleteBranches && !selection.dryRun) await deleteBranches(store, all);
  return all.map((run) => ({ files: run.record?.changes?.files, ...run }));
}

/** The checkout that a run started from. An undo goes where the run was applied: the caller's checkout, or the latest. */
function defaultTarget(record: RunRecord, action: ChangeAction, cwd: string | undefined): Repository {
  const places = action === "undo" ? inFiles(record) : [];
  const around = places.filter(({ root }) => cwd && isInside(root, realPath(cwd)));
  const nearest = around.toSorted((a, b) => a.root.length - b.root.length).at(-1);
  return { prefix: "", ...(nearest ?? places.at(-1) ?? ((record.checkout ?? record.discarded?.checkout) as Worktree)) };
}

/** A process that was killed while this one waited for the lock may have left a pending entry. */
function withLock(context: MergeContext, work: () => Promise<void>): Promise<void> {
  const { store, target, options, signal, onProgress } = context;
  if (options.dryRun) return work();
  const onWait = (): void => onProgress?.(`Waiting for another apply in ${target.root}`);
  return withCheckoutLock(target, { signal, onWait }, async () => {
    const settled = await settlePending(store, target.root);
    if (settled?.outcome === "mixed") onProgress?.(settled.message);
    await migrateJournals(context);
    await work();
  });
}

async function perform(action: ChangeAction, runs: RunRecord[], context: MergeContext): Promise<Resolutions> {
  const { store, target } = context;
  const { branch, dryRun } = context.options;
  const wouldBe = (outcome: Resolution["outcome"], some: RunRecord[]): Resolutions =>
    new Map(some.map(({ id }) => [id, { outcome }]));
  if (action === "discard") return dryRun ? wouldBe("discarded", runs) : discard(runs.filter(hasWorktree), store);

  const discarded = runs.filter((run) => run.discarded);
  const changed = runs.filter(hasChanges);
  const repairs = await relatedRuns(store, discarded, false);
  const restored = dryRun ? wouldBe("undone", discarded) : await restore([...repairs, ...discarded], store);
  if (changed.length === 0) return restored;
  if (await isGone(target))
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${target.root} no longer exists. Restore it, or name another checkout with --into.`,
    );
  if (action === "undo") return new Map([...restored, ...(await undoApplies(changed, context))]);
  const resolutions = await (branch ? applyToBranch(changed, branch, context) : applyToFiles(changed, context));
  if (!dryRun) await recordRefusals(changed, resolutions, store);
  return resolutions;
}

async function discardRelated(store: RunStore, runs: RunRecord[], { isBatch = false }: Selection): Promise<void> {
  const related = (await relatedRuns(store, runs, isBatch)).filter(hasWorktree);
  for (const inRepository of Map.groupBy(related, ({ checkout: worktree }) => worktree.commonDir).values())
    await discard(inRepository, store);
}

/** A branch with new commits is kept. The runs' commits stay under their private refs, for `undo`. */
async function deleteBranches(store: RunStore, all: Resolved[]): Promise<void> {
  const settled = all.filter(
    ({ outcome, record }) =>
      ["applied", "already"].includes(outcome) || (outcome === "unchanged" && record?.state === "completed"),
  );
  const records = await Promise.all(settled.map(async ({ record }) => (await store.find(record?.id as string)).record));
  const merged = [...records, ...(await includedRuns(store, records))];
  const checkouts = [...merged, ...(await relatedRuns(store, merged, true))].flatMap(({ checkout: worktree }) =>
    worktree?.phase === "removed" ? worktree : [],
  );
  const kept = await deleteSavedBranches(checkouts, { unlessMoved: true });
  for (const [at, run] of settled.entries()) {
    const error = kept.get(records[at]?.checkout as Worktree);
    if (error) run.reason = `Its branch stays: ${messageOf(error)}`;
  }
}

/** The runs whose changes came as a part of these, as a first draft does with its correction. */
async function includedRuns(store: RunStore, runs: RunRecord[]): Promise<RunRecord[]> {
  const savedById = new Map(
    runs.flatMap(({ checkout: worktree }) => worktree?.includes ?? []).map(({ id, saved }) => [id, saved]),
  );
  for (const { id } of runs) savedById.delete(id);
  const found = await findRecords([...savedById.keys()], { store });
  return found.filter(({ id, checkout: worktree }) => worktree?.saved === savedById.get(id));
}

function hasWorktree(record: RunRecord): record is RunRecord & { checkout: Worktree } {
  return !!record.checkout;
}
