// Applies or discards the changes of settled runs.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import pLimit from "p-limit";
import type { Checkout } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import { SubagentError } from "../shared/errors.ts";
import { applyChanges, dryRunApply, type RunChanges } from "./apply.ts";
import { deleteSavedBranches } from "./branches.ts";
import { withRepositoryLock } from "./lock.ts";
import { removeWorktree } from "./remove.ts";

const AT_ONCE = 8;

export interface RunRecordAccess {
  read(): Promise<RunRecord>;
  /** The record of a run that this one builds on, if it is still stored. */
  readOther(id: string): Promise<RunRecord | undefined>;
  write(record: RunRecord): Promise<void>;
}

type ErrorsByRun = Map<RunRecordAccess, unknown>;

/** Queues this process's calls in order. The repository lock alone would be safe, but is unfair and needs polling. */
const serially = pLimit(1);

/** Continues after a run fails. Records are read again under the lock, since another process may change them. */
export function resolveEach(
  action: "apply" | "discard",
  runs: RunRecordAccess[],
  { isDryRun = false } = {},
): Promise<ErrorsByRun> {
  return serially(async () => {
    const refusals: ErrorsByRun = new Map();
    const checkouts = await forEach(runs, refusals, async ({ checkout }) => checkout);
    for (const [root = "", inCheckout] of Map.groupBy(checkouts.keys(), (run) => checkouts.get(run)?.root)) {
      const work = async (): Promise<void> => {
        if (action === "apply") await apply(root, inCheckout, refusals, isDryRun);
        else if (!isDryRun) await discard(inCheckout, refusals);
      };
      const commonDir = checkouts.get(inCheckout[0] as RunRecordAccess)?.commonDir;
      await (!isDryRun && commonDir && existsSync(commonDir) ? withRepositoryLock(commonDir, work) : work());
    }
    return refusals;
  });
}

/** Calls `step` for each run that has not failed yet, and records new failures. Results are in the runs' order. */
async function forEach<T>(
  runs: RunRecordAccess[],
  refusals: ErrorsByRun,
  step: (record: RunRecord, run: RunRecordAccess) => Promise<T>,
): Promise<Map<RunRecordAccess, T>> {
  const results = await pLimit(AT_ONCE).map(runs, async (run): Promise<[RunRecordAccess, T][]> => {
    try {
      return refusals.has(run) ? [] : [[run, await step(await run.read(), run)]];
    } catch (error) {
      refusals.set(run, error);
      return [];
    }
  });
  return new Map(results.flat());
}

async function apply(root: string, runs: RunRecordAccess[], refusals: ErrorsByRun, isDryRun: boolean): Promise<void> {
  const works = await forEach(runs, refusals, workOf);
  if (works.size === 0) return;
  const refused = await (isDryRun ? dryRunApply : applyChanges)(root, [...works.values()]);
  for (const [run, work] of works) if (refused.has(work)) refusals.set(run, refused.get(work));
}

async function workOf(record: RunRecord, { readOther, write }: RunRecordAccess): Promise<RunChanges> {
  const { id, checkout, changes } = record;
  if (!checkout || !changes) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (changes.applied)
    throw new SubagentError(
      "WORKTREE_FAILED",
      `The changes of run ${id} have been applied already. They are still in ${changes.patch}.`,
    );
  if (!existsSync(checkout.root))
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${checkout.root} no longer exists. Restore it, or merge the branch ${changes.branch} elsewhere.`,
    );
  const { includes = [] } = checkout;
  const earlier = await Promise.all(includes.map(({ id }) => readOther(id)));
  // What an earlier run has brought to the user's files already is no longer a change, so the merge starts from there.
  const applied = includes.find(({ saved }, at) => earlier[at]?.appliedAs === saved);
  const brought = applied ? includes.slice(0, includes.indexOf(applied)) : includes;
  const commit = async (): Promise<void> => {
    for (const { id, saved } of brought) {
      const other = await readOther(id);
      if (other && !other.owner) await write(asApplied(other, saved));
    }
    await write(asApplied(record, checkout.saved as string));
  };
  const commits = { base: (applied?.saved ?? checkout.base) as string, saved: checkout.saved as string };
  return { ...commits, includes: brought.map(({ saved }) => saved), changes, commit };
}

/** A run that has gone on since it saved this commit still has changes to apply. */
function asApplied(record: RunRecord, saved: string): RunRecord {
  const { changes, checkout } = record;
  return {
    ...record,
    appliedAs: saved,
    changes: changes && checkout?.saved === saved ? { ...changes, applied: true } : changes,
  };
}

/** Deletes the runs' branches and patches, and any worktree that was kept. */
async function discard(runs: RunRecordAccess[], refusals: ErrorsByRun): Promise<void> {
  const checkouts = await forEach(runs, refusals, async ({ id, checkout }): Promise<Checkout> => {
    if (!checkout) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
    if (checkout.phase !== "removed") await removeWorktree(checkout);
    return checkout;
  });
  const kept = await deleteSavedBranches([...checkouts.values()]);
  for (const [run, checkout] of checkouts) if (kept.has(checkout)) refusals.set(run, kept.get(checkout));
  await forEach(runs, refusals, async (record, { write }) => {
    if (record.changes) await rm(record.changes.patch, { force: true });
    await write({ ...record, checkout: undefined, worktree: undefined, changes: undefined, wasDiscarded: true });
  });
}
