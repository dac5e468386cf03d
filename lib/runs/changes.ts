// Applying or discarding the changes of many runs.

import type { RunRecord } from "../domain/record.ts";
import { failureOf, SubagentError } from "../shared/errors.ts";
import type { RunStore } from "../store/run-store.ts";
import { deleteSavedBranches } from "../worktrees/branches.ts";
import { resolveEach, type Stored } from "../worktrees/changes.ts";
import { checkOwnership } from "./ownership.ts";

export interface BulkOptions {
  isDryRun?: boolean;
  /** Passes over a run that failed or was stopped. */
  isOnlyCompleted?: boolean;
  /** Those of the runs that are applied, now or earlier. A branch that someone has added to stays. */
  deletesBranches?: boolean;
}

export interface Resolution {
  /** With "already" it was done before, and with "unchanged" there is nothing to do it to. */
  outcome: "done" | "already" | "unchanged" | "skipped" | "refused";
  reason?: string;
  code?: string;
  /** As it was before. */
  record?: RunRecord;
}

/** One resolution for each ID, in their order, which is also the order of applying. */
export async function resolveMany(
  store: RunStore,
  action: "apply" | "discard",
  ids: string[],
  options: BulkOptions,
): Promise<Resolution[]> {
  const resolutions: Resolution[] = [];
  const due = new Map<Stored, Resolution>();
  for (const id of ids) {
    const run = storedAs(id, store);
    const resolution = await run.read().then((record) => ({ ...foresee(record, action, options), record }), refused);
    resolutions.push(resolution);
    if (resolution.outcome === "done") due.set(run, resolution);
  }
  for (const [run, error] of await resolveEach(action, [...due.keys()], options))
    Object.assign(due.get(run) as Resolution, refused(error));
  if (options.deletesBranches && !options.isDryRun) await deleteAppliedBranches(resolutions);
  return resolutions;
}

async function deleteAppliedBranches(resolutions: Resolution[]): Promise<void> {
  const applied = resolutions.filter(({ outcome }) => outcome === "done" || outcome === "already");
  const kept = await deleteSavedBranches(
    applied.flatMap(({ record }) => record?.checkout ?? []),
    { unlessMoved: true },
  );
  for (const resolution of applied) {
    const error = resolution.record?.checkout && kept.get(resolution.record.checkout);
    if (error) resolution.reason = `Its branch stays: ${refused(error).reason}`;
  }
}

function foresee(record: RunRecord, action: "apply" | "discard", { isOnlyCompleted }: BulkOptions): Resolution {
  const { state, checkout, changes, worktree, wasDiscarded } = record;
  if (action === "discard") return { outcome: checkout ? "done" : wasDiscarded ? "already" : "unchanged" };
  if (changes?.applied) return { outcome: "already" };
  if (wasDiscarded) return { outcome: "skipped", reason: "Its changes were discarded." };
  if (state !== "completed" && isOnlyCompleted)
    return { outcome: "skipped", reason: `It ${state === "failed" ? state : "was stopped"}.` };
  if (changes) return { outcome: "done" };
  return worktree
    ? { outcome: "refused", reason: `Its work could not be saved, and is in ${worktree.path}.` }
    : { outcome: "unchanged" };
}

function refused(error: unknown): Resolution {
  const { code, message } = failureOf(error, "WORKTREE_FAILED");
  return { outcome: "refused", reason: message, code };
}

function storedAs(id: string, store: RunStore): Stored {
  return {
    async read() {
      const { record, foreignPid } = await store.find(id);
      await checkOwnership(store, record);
      if (!record.owner && !foreignPid) return record;
      throw new SubagentError("AGENT_FAILED", `Run ${id} is still running. Wait for it to settle, or stop it.`);
    },
    write: async (record) => store.saveEverywhere({ record, value: (await store.find(id)).value }),
  };
}
