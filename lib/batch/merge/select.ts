// Decides which of the runs that a caller names have anything to apply, discard or undo.

import { changeStateOf, inFiles } from "../../domain/changes/applied.ts";
import type { ApplyOptions, ChangeAction } from "../../domain/changes/apply.ts";
import { predecessorOf } from "../../domain/latest.ts";
import { answerCommand } from "../../domain/notices.ts";
import type { RunRecord } from "../../domain/record.ts";
import { isGone } from "../../git/layout.ts";
import { findRepository } from "../../git/repository.ts";
import { conversationIds } from "../../runs/service/earlier-work.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import type { RunStore } from "../../store/run-store.ts";
import { hasChanges, type Resolution, refused, type Selection } from "./context.ts";
import { findRecords } from "./submission.ts";

/** A repair stands for the run that it repairs, so that its changes get the same checks however they are named. */
export async function readRun(store: RunStore, id: string, options: ApplyOptions): Promise<RunRecord> {
  const { record } = await store.findReleased(id);
  if (record.repairs) return readRun(store, record.repairs, options);
  const isSubagent = await isCalledByOwner(store, record);
  if (isSubagent && (options.repair || options.into || options.branch))
    throw new SubagentError(
      "AGENT_FAILED",
      "A subagent may not use --repair, --into or --branch. Leave that to the user.",
    );
  return withLiveRoot({ ...record, batch: await batchOf(store, record) }, isSubagent);
}

/** A task that was continued by hand is still its batch's, whose cap and concurrency hold for its repairs. */
async function batchOf(store: RunStore, record: RunRecord): Promise<string | undefined> {
  const earlierId = predecessorOf(record);
  if (record.batch || !earlierId) return record.batch;
  const [earlier] = await findRecords([earlierId], { store });
  return earlier && batchOf(store, earlier);
}

/** Undefined if the action has work to do on the run. `into` is the root of a target that the user chose. */
export function foregoneResolution(
  record: RunRecord,
  action: ChangeAction,
  selection: Selection,
  into: string | undefined,
): Resolution | undefined {
  const { state, checkout, worktree, discarded } = record;
  const changeState = changeStateOf(record);
  if (action === "discard")
    return checkout ? undefined : { outcome: changeState === "discarded" ? "already" : "unchanged" };
  if (action === "undo") {
    if (discarded || inFiles(record).some(({ root }) => root === (into ?? root))) return undefined;
    if (changeState === "discarded")
      return refused("Its discarded work had not been saved, and cannot be brought back.");
    if (changeState !== "committed") return { outcome: "unchanged" };
    return { outcome: "skipped", reason: "Its changes are on a branch, which git can delete." };
  }
  if (changeState === "discarded") return { outcome: "skipped", reason: "Its changes were discarded." };
  if (state !== "completed" && selection.isOnlyCompleted) {
    const isThere = !selection.branch && inFiles(record).some(({ root }) => root === (into ?? checkout?.root));
    if (isThere) return { outcome: "already" };
    if (record.error?.code === "NEEDS_INPUT")
      return { outcome: "skipped", reason: `It needs input. Run ${answerCommand(record.id)}, and apply again.` };
    return { outcome: "skipped", reason: `It ${state === "failed" ? state : "was stopped"}.` };
  }
  if (hasChanges(record)) return undefined;
  return worktree ? refused(`Its work could not be saved, and is in ${worktree.path}.`) : { outcome: "unchanged" };
}

/** The runs that go with these: their repairs, and if wanted the attempts that they replaced. */
export async function relatedRuns(store: RunStore, runs: RunRecord[], withReplaced: boolean): Promise<RunRecord[]> {
  const ids = new Set(runs.map(({ id }) => id));
  const named = ids.size;
  const replaced = Map.groupBy(withReplaced ? await store.list() : [], ({ replacedBy }) => replacedBy);
  // A set's iterator also visits what is added meanwhile, so this follows a chain of retries to its start.
  for (const id of ids) for (const earlier of replaced.get(id) ?? []) ids.add(earlier.id);
  for (const id of runs.flatMap(({ repairedBy = [] }) => repairedBy)) ids.add(id);
  const found = await Promise.all([...ids].slice(named).map((id) => store.findReleased(id).catch(ignore)));
  return found.flatMap((stored) => stored?.record ?? []);
}

/** Whether a subagent's shell is calling. It may act only on the changes of its own child runs. */
async function isCalledByOwner(store: RunStore, { id, parent = "" }: RunRecord): Promise<boolean> {
  const callerId = process.env[RUN_MARKER];
  const caller = callerId && (await store.find(callerId).catch(ignore));
  if (!caller) return false;
  if ((await conversationIds(caller.record, (other) => store.find(other))).includes(parent)) return true;
  throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours, so leave its changes to the user.`);
}

/** A child run's changes belong in its parent run's worktree. Once that has gone, they go to the caller's files. */
async function withLiveRoot(record: RunRecord, isSubagent: boolean): Promise<RunRecord> {
  const { parent, checkout: worktree, cwd } = record;
  if (!parent || !worktree || !cwd || !(await isGone(worktree))) return record;
  const found = await findRepository(isSubagent ? process.cwd() : cwd).catch(ignore);
  if (found?.commonDir !== worktree.commonDir) return record;
  return { ...record, checkout: { ...worktree, root: found.root, rootId: found.rootId } };
}
