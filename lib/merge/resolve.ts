// The entry point for applying, discarding and undoing the changes of one run or many.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { ChangeAction, ChangeOutcome } from "../domain/apply.ts";
import type { Checkout, Repository } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore, messageOf, SubagentError } from "../shared/errors.ts";
import { deleteSavedBranches } from "../worktrees/branches.ts";
import { Git } from "../worktrees/git.ts";
import { withCheckoutLock } from "../worktrees/lock.ts";
import { findRepository } from "../worktrees/repository.ts";
import { applyToFiles } from "./apply.ts";
import { applyToBranch } from "./branch.ts";
import {
  hasChanges,
  type MergeContext,
  type MergeControl,
  type Resolution,
  type Resolutions,
  refused,
} from "./context.ts";
import { discard, restore } from "./discard.ts";
import { BrokenWithout } from "./queue.ts";
import { foregoneResolution, readRun, relatedRuns, type Selection } from "./select.ts";
import { undoApplies } from "./undo.ts";

/** `record` is the run's before the action. It is absent if the run could not be read. */
export type Resolved = Resolution & { id: string; record?: RunRecord };

/** Resolves to an outcome for each ID, in their order, which is also the order of applying. One refusal stops no other. */
export function resolveChanges(
  manager: Manager,
  action: ChangeAction,
  ids: string[],
  selection: Selection,
  control: MergeControl,
): Promise<Resolved[]> {
  const signal = AbortSignal.any([manager.stopping, ...(control.signal ? [control.signal] : [])]);
  const resolved = resolveAll(manager, action, ids, selection, { ...control, signal }).catch((error) => {
    throw signal.aborted
      ? new SubagentError("CANCELLED", "It was stopped. The same command goes on, and repeats no repair.")
      : error;
  });
  return resolved.finally(manager.beforeClosing(() => resolved));
}

export function isDone(outcome: Resolution["outcome"]): boolean {
  return outcome === "applied" || outcome === "discarded" || outcome === "undone";
}

/** For a single run that the user named, having nothing to do is a refusal too. */
export function throwUnlessDone(
  { id, outcome, reason, code = "WORKTREE_FAILED", record }: Resolved,
  action: ChangeAction,
): void {
  if (isDone(outcome)) return;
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

export function outcomeOf({ record, code, isRepairable, ...outcome }: Resolved): ChangeOutcome {
  return outcome;
}

async function resolveAll(
  manager: Manager,
  action: ChangeAction,
  ids: string[],
  selection: Selection,
  control: MergeControl & { signal: AbortSignal },
): Promise<Resolved[]> {
  const into = selection.into ? await findRepository(resolve(selection.into), "name another directory") : undefined;
  const read = async (id: string): Promise<Resolved> => {
    try {
      const record = await readRun(manager, id, selection);
      return { id, record, ...(foregoneResolution(record, action, selection, into?.root) ?? DUE) };
    } catch (error) {
      return { id, ...refused(error) };
    }
  };
  const all = await Promise.all(ids.map(read));
  // After an apply, a batch's `undo` reverses that, and leaves alone what the user discarded.
  const hasApplied = action === "undo" && selection.isBatch && all.some(({ record }) => record?.changes?.applied);
  for (const run of all) if (hasApplied && run.record?.discarded) Object.assign(run, { outcome: "unchanged" });

  const targetOf = ({ applied, discarded, checkout = discarded?.checkout }: RunRecord): Repository => {
    const { root, commonDir } =
      into ?? (action === "undo" && !discarded ? applied : undefined) ?? (checkout as Checkout);
    return { root, commonDir, prefix: "" };
  };
  for (const group of Map.groupBy(all.filter(isDue), ({ record }) => targetOf(record as RunRecord).root).values()) {
    const target = targetOf(group[0]?.record as RunRecord);
    const context = { ...control, manager, options: selection, target, git: new Git(target.root) };
    await withLock(context, async () => {
      // Another process may have changed the records before this one had the lock.
      for (const run of group) Object.assign(run, await read(run.id));
      const due = group.filter(isDue);
      const records = [...new Map(due.map(({ record }) => [record?.id, record as RunRecord])).values()];
      const resolutions = await perform(action, records, selection, context).catch((error) => {
        if (error instanceof BrokenWithout || error.code === "INVALID_METADATA" || control.signal.aborted) throw error;
        return new Map(records.map(({ id }) => [id, refused(error)]));
      });
      const where = action !== "discard" && { target: selection.branch ?? target.root };
      for (const run of due) Object.assign(run, where, resolutions.get(run.record?.id as string));
    });
  }

  const related = all.flatMap(({ record, outcome }) => (record && outcome !== "refused" ? record : []));
  if (action === "discard" && !selection.dryRun) await discardRelated(manager, related, selection);
  if (selection.deleteBranches && !selection.dryRun) await deleteBranches(manager, all);
  return all.map((run) => ({ files: run.record?.changes?.files, ...run }));
}

/** Stands for a run that the action has yet to deal with. No other refusal lacks a code. */
const DUE: Resolution = { outcome: "refused" };

function isDue({ outcome, code }: Resolved): boolean {
  return outcome === DUE.outcome && !code;
}

async function withLock(
  { git, target, options, signal, onProgress }: MergeContext,
  work: () => Promise<void>,
): Promise<void> {
  const gitDir = existsSync(target.root) ? await git.run(["rev-parse", "--absolute-git-dir"]).catch(ignore) : undefined;
  const onWait = (): void => onProgress?.(`Waiting for another apply in ${target.root}`);
  const home = gitDir ?? target.commonDir;
  return options.dryRun || !existsSync(home) ? work() : withCheckoutLock(home, { signal, onWait }, work);
}

async function perform(
  action: ChangeAction,
  runs: RunRecord[],
  { branch, dryRun }: Selection,
  context: MergeContext,
): Promise<Resolutions> {
  const { manager, target } = context;
  const wouldBe = (outcome: Resolution["outcome"], some: RunRecord[]): Resolutions =>
    new Map(some.map(({ id }) => [id, { outcome }]));
  if (action === "discard")
    return dryRun ? wouldBe("discarded", runs) : discard(runs.filter(hasCheckout), manager.history);

  const [discarded, changed] = [runs.filter((run) => run.discarded), runs.filter(hasChanges)];
  const repairs = await relatedRuns(manager, discarded, false);
  const restored = dryRun ? wouldBe("undone", discarded) : await restore([...repairs, ...discarded], manager.history);
  if (changed.length === 0) return restored;
  if (!existsSync(target.root))
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${target.root} no longer exists. Restore it, or name another checkout with --into.`,
    );
  if (action === "undo") return new Map([...restored, ...(await undoApplies(changed, context))]);
  return branch ? applyToBranch(changed, branch, context) : applyToFiles(changed, context);
}

async function discardRelated(manager: Manager, runs: RunRecord[], { isBatch = false }: Selection): Promise<void> {
  const related = (await relatedRuns(manager, runs, isBatch)).filter(hasCheckout);
  for (const inRepository of Map.groupBy(related, ({ checkout }) => checkout.commonDir).values())
    await discard(inRepository, manager.history);
}

/** A branch with new commits is kept. The runs' commits stay under their private refs, for `undo`. */
async function deleteBranches(manager: Manager, all: Resolved[]): Promise<void> {
  const settled = all.filter(
    ({ outcome, record }) =>
      ["applied", "already"].includes(outcome) || (outcome === "unchanged" && record?.state === "completed"),
  );
  const records = await Promise.all(
    settled.map(async ({ record }) => (await manager.find(record?.id as string)).record),
  );
  const checkouts = [...records, ...(await relatedRuns(manager, records, true))].flatMap(({ checkout }) =>
    checkout?.phase === "removed" ? checkout : [],
  );
  const kept = await deleteSavedBranches(checkouts, { unlessMoved: true });
  for (const [at, run] of settled.entries()) {
    const error = kept.get(records[at]?.checkout as Checkout);
    if (error) run.reason = `Its branch stays: ${messageOf(error)}`;
  }
}

function hasCheckout(record: RunRecord): record is RunRecord & { checkout: Checkout } {
  return !!record.checkout;
}
