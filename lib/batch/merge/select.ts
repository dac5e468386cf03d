// Decides which of the runs that a caller names have anything to apply, discard or undo.

import { changeStateOf, inFiles } from "../../domain/changes/applied.ts";
import { predecessorOf } from "../../domain/latest.ts";
import { answerCommand } from "../../domain/notices.ts";
import type { RunRecord } from "../../domain/record.ts";
import { isGone } from "../../git/layout.ts";
import { findRepository } from "../../git/repository.ts";
import { callingRun } from "../../runs/service/calling-run.ts";
import { conversationIds } from "../../runs/service/earlier-work.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { refuseIfUnsettled, type Unsettled } from "../../store/applies/settle-apply.ts";
import type { RunStore } from "../../store/run-store.ts";
import { hasChanges, type MergeRequest } from "./context.ts";
import { runsMeantBy } from "./latest-runs.ts";
import { findRecords } from "./related-runs.ts";
import { type Resolution, type Resolved, refused } from "./resolution.ts";

/** An ID that the caller gave, and the runs that it means now: oldest first, and at least one. */
export interface Task {
  id: string;
  runs: SelectedRun[];
  warning?: string;
}

/** A run on which the action has work to do. If `id` is a repair's, `record` is that of the run which it repairs. */
export type DueRun = { kind: "due"; id: string; record: RunRecord };
export type SelectedRun = DueRun | { kind: "resolved"; resolved: Resolved };

/** Never rejects: an ID that cannot be acted on is refused. `unsettled` are checkouts that may be half written. */
export async function selectTask(id: string, unsettled: Unsettled[], request: MergeRequest): Promise<Task> {
  const { store, action, options } = request;
  try {
    const lineage = await store.lineage((await store.find(id)).record);
    const { runs, warning } = runsMeantBy(lineage, action, options);
    for (const { checkout: worktree } of runs) if (worktree) refuseIfUnsettled(unsettled, worktree.root);
    return { id, runs: await Promise.all(runs.map((run) => selectRun(run.id, request))), warning };
  } catch (error) {
    return { id, runs: [refusedRun(id, error)] };
  }
}

/** Never rejects either. */
export async function selectRun(id: string, request: MergeRequest): Promise<SelectedRun> {
  try {
    const record = await readRun(id, request);
    const resolution = foregoneResolution(record, request);
    return resolution ? { kind: "resolved", resolved: { id, record, ...resolution } } : { kind: "due", id, record };
  } catch (error) {
    return refusedRun(id, error);
  }
}

function refusedRun(id: string, error: unknown): SelectedRun {
  return { kind: "resolved", resolved: { id, ...refused(error) } };
}

/** A repair stands for the run that it repairs, so that its changes get the same checks however they are named. */
async function readRun(id: string, request: MergeRequest): Promise<RunRecord> {
  const { store } = request;
  const { record } = await store.findReleased(id);
  if (record.repairs) return readRun(record.repairs, request);
  const subagent = await callingRun(store);
  if (subagent) await refuseUnlessAllowed(subagent, record, request);
  const batch = await batchOf(store, record);
  return withLiveRoot({ ...record, batch }, subagent && process.cwd());
}

/** A task that was continued by hand is still its batch's, whose cap and concurrency hold for its repairs. */
async function batchOf(store: RunStore, record: RunRecord): Promise<string | undefined> {
  const earlierId = predecessorOf(record);
  if (record.batch || !earlierId) return record.batch;
  const [earlier] = await findRecords([earlierId], store);
  return earlier && batchOf(store, earlier);
}

/** The resolution that the record alone decides. Undefined if the action has work to do on the run. */
function foregoneResolution(record: RunRecord, request: MergeRequest): Resolution | undefined {
  if (request.action === "apply") return foregoneApply(record, request);
  if (request.action === "undo") return foregoneUndo(record, request);
  if (record.checkout) return undefined;
  return { outcome: changeStateOf(record) === "discarded" ? "already" : "unchanged" };
}

function foregoneApply(record: RunRecord, { options, into }: MergeRequest): Resolution | undefined {
  const { state, checkout: worktree, worktree: kept } = record;
  if (changeStateOf(record) === "discarded") return { outcome: "skipped", reason: "Its changes were discarded." };
  if (state !== "completed" && options.isOnlyCompleted) {
    const isInTarget = !options.branch && inFiles(record).some(({ root }) => root === (into ?? worktree)?.root);
    if (isInTarget) return { outcome: "already" };
    if (record.error?.code === "NEEDS_INPUT")
      return { outcome: "skipped", reason: `It needs input. Run ${answerCommand(record.id)}, and apply again.` };
    return { outcome: "skipped", reason: `It ${state === "failed" ? state : "was stopped"}.` };
  }
  if (hasChanges(record)) return undefined;
  return kept ? refused(`Its work could not be saved, and is in ${kept.path}.`) : { outcome: "unchanged" };
}

function foregoneUndo(record: RunRecord, { into }: MergeRequest): Resolution | undefined {
  const isInTarget = inFiles(record).some(({ root }) => !into || root === into.root);
  if (record.discarded || isInTarget) return undefined;
  const changeState = changeStateOf(record);
  if (changeState === "discarded") return refused("Its discarded work had not been saved, and cannot be brought back.");
  if (changeState !== "committed") return { outcome: "unchanged" };
  return { outcome: "skipped", reason: "Its changes are on a branch, which git can delete." };
}

/** A subagent may act only on the changes of its own child runs, and only in its own files. */
async function refuseUnlessAllowed(
  subagent: RunRecord,
  { id, parent = "" }: RunRecord,
  { store, options }: MergeRequest,
): Promise<void> {
  const ownIds = await conversationIds(subagent, (other) => store.find(other));
  if (!ownIds.includes(parent))
    throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours, so leave its changes to the user.`);
  if (options.repair || options.into || options.branch)
    throw new SubagentError(
      "AGENT_FAILED",
      "A subagent may not use --repair, --into or --branch. Leave that to the user.",
    );
}

/** A child run's changes belong in its parent run's worktree. Once that has gone, they go to the caller's files. */
async function withLiveRoot(record: RunRecord, subagentsDirectory: string | undefined): Promise<RunRecord> {
  const { parent, checkout: worktree, cwd } = record;
  if (!parent || !worktree || !cwd || !(await isGone(worktree))) return record;
  // If that is no longer in a repository, the run keeps its root, and is refused because the root is gone.
  const found = await findRepository(subagentsDirectory ?? cwd).catch(ignore);
  if (found?.commonDir !== worktree.commonDir) return record;
  return { ...record, checkout: { ...worktree, root: found.root, rootId: found.rootId } };
}
