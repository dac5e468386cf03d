// Applying or discarding the changes of one run or many.

import { existsSync } from "node:fs";
import type { ErrorCode } from "../../protocol/outcome.ts";
import type { RunRecord } from "../domain/record.ts";
import { failureOf, ignore, SubagentError } from "../shared/errors.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import type { RunStore } from "../store/run-store.ts";
import { deleteSavedBranches } from "../worktrees/branches.ts";
import { type RunRecordAccess, resolveEach } from "../worktrees/changes.ts";
import { findRepository } from "../worktrees/repository.ts";
import { conversationIds } from "./earlier-work.ts";

export type ChangeAction = "apply" | "discard";

export interface ResolveOptions {
  /** Rejects with the first refusal. Having nothing to apply or discard counts as a refusal. */
  isStrict?: boolean;
  isDryRun?: boolean;
  /** Skips a run that failed or was stopped. */
  isOnlyCompleted?: boolean;
  /** Deletes the branches of runs that are applied, now or earlier. A branch with new commits is kept. */
  deletesBranches?: boolean;
}

export interface Resolution {
  /** "already" means that the action was done earlier, and "unchanged" that the run has no changes. */
  outcome: "done" | "already" | "unchanged" | "skipped" | "refused";
  reason?: string;
  code?: ErrorCode;
  /** The run's record before the action. */
  record?: RunRecord;
}

/** One resolution for each ID, in their order, which is also the order of applying. */
export async function resolveChanges(
  store: RunStore,
  action: ChangeAction,
  ids: string[],
  options: ResolveOptions,
): Promise<Resolution[]> {
  const resolutions: Resolution[] = [];
  const due = new Map<RunRecordAccess, Resolution>();
  for (const id of ids) {
    const run = recordAccess(id, store);
    const resolution = await run
      .read()
      .then((record) => ({ ...expectedResolution(record, action, options), record }), refused);
    resolutions.push(resolution);
    if (resolution.outcome === "done") due.set(run, resolution);
  }
  for (const [run, error] of await resolveEach(action, [...due.keys()], options))
    Object.assign(due.get(run) as Resolution, refused(error));
  const { code, reason } = resolutions.find(({ outcome }) => outcome === "refused") ?? {};
  if (options.isStrict && code) throw new SubagentError(code, reason as string);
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

function expectedResolution(
  record: RunRecord,
  action: ChangeAction,
  { isOnlyCompleted, isStrict }: ResolveOptions,
): Resolution {
  if (isStrict) return { outcome: "done" };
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

function recordAccess(id: string, store: RunStore): RunRecordAccess {
  return {
    async read() {
      const { record } = await store.findReleased(id);
      return withLiveRoot(record, await isCalledByOwner(store, record));
    },
    write: async (record) => store.saveEverywhere({ record, value: (await store.find(record.id)).value }),
    readOther: async (other) => (await store.find(other).catch(ignore))?.record,
  };
}

/** Whether a subagent's shell is calling. It may apply or discard only the changes of its own child runs. */
async function isCalledByOwner(store: RunStore, { id, parent = "" }: RunRecord): Promise<boolean> {
  const callerId = process.env[RUN_MARKER];
  const caller = callerId && (await store.find(callerId).catch(ignore));
  if (!caller) return false;
  if ((await conversationIds(caller.record, (other) => store.find(other))).includes(parent)) return true;
  throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours, so leave its changes to the user.`);
}

/** A child run's changes belong in its parent run's worktree. Once that has gone, they go to the caller's files. */
async function withLiveRoot(record: RunRecord, isSubagent: boolean): Promise<RunRecord> {
  const { parent, checkout, cwd } = record;
  if (!parent || !checkout || !cwd || existsSync(checkout.root)) return record;
  const found = await findRepository(isSubagent ? process.cwd() : cwd).catch(ignore);
  return found?.commonDir === checkout.commonDir ? { ...record, checkout: { ...checkout, root: found.root } } : record;
}
