// How a run starts from a stored one. A retry, a continuation and a resumed task each become a `StartingPoint`.

import * as v from "valibot";
import { ThinkingLevel } from "../../../protocol/job.ts";
import { withRunStart } from "../../config/fork.ts";
import type { StartingPoint } from "../../config/plan.ts";
import type { SavedWork } from "../../domain/changes/worktree.ts";
import type { Parent } from "../../domain/parent.ts";
import { hasWorktree, type RunRecord, unappliedWork, workToBuildOn } from "../../domain/record.ts";
import { type Launch, parseArguments, RunRequest } from "../../domain/request.ts";
import { reopened } from "../../domain/states.ts";
import type { Installation } from "../../pi/installation.ts";
import { ignore, SubagentError, unlessRunNotFound } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import type { StoredRun } from "../../store/database/format.ts";
import type { RunStore } from "../../store/run-store.ts";
import { readHistory } from "../../store/transcript.ts";
import { belongsElsewhere } from "../../system/processes/owners.ts";

const RELEASE_WAIT_MS = 120_000;

/** What a launch is planned from. */
export interface LaunchInput {
  request: RunRequest;
  parent: Parent;
  from?: StartingPoint;
}

interface LaunchContext {
  store: RunStore;
  installation: Installation;
}

/** Builds a retry or continuation: the stored request, with any new message, in its original directory. */
export async function launchFrom(
  stored: StoredRun,
  launch: Exclude<Launch, { kind: "run" }>,
  caller: Parent,
  context: LaunchContext,
): Promise<LaunchInput> {
  const { record } = stored;
  const input =
    launch.kind === "retry"
      ? await retryOf(stored, launch.request, caller, context)
      : await continuationOf(stored, launch.request, caller, context);
  if (caller.run || !record.inherited) return input;

  // The parent run has ended, so its restrictions come from this run's record.
  const parent = { ...input.parent, inherited: record.inherited };
  const above = await worktreeAbove(record, context.store);
  if (!above) return { ...input, parent };
  // The run worked on the files of a parent run's worktree, so it gets a worktree with those, and not the user's files.
  const { request, from } = input;
  const continuesOwnChanges = launch.kind === "continue" && !!record.changes;
  const work = from.work ?? (continuesOwnChanges ? undefined : above.work);
  return { request: { ...request, worktree: request.worktree ?? "work" }, parent, from: { ...from, work } };
}

async function retryOf(
  stored: StoredRun,
  { mode = stored.record.mode }: Extract<Launch, { kind: "retry" }>["request"],
  caller: Parent,
  { store, installation }: LaunchContext,
): Promise<Required<LaunchInput>> {
  const from = await retryPoint(stored.record, store);
  return { from, request: requestOf(stored, { mode }), parent: parentAt(stored.record, caller, installation) };
}

async function continuationOf(
  stored: StoredRun,
  { message, model, mode = "background" }: Extract<Launch, { kind: "continue" }>["request"],
  caller: Parent,
  { store, installation }: LaunchContext,
): Promise<Required<LaunchInput>> {
  const { record } = stored;
  const from = await continuationPoint(record, message, store);
  const request = requestOf(stored, { ...(message && { prompt: message }), ...(model && { model }), mode });
  return { from, request, parent: withModelOf(record, parentAt(record, caller, installation)) };
}

/** The IDs of the runs that have had this run's conversation: its own, and those that it continues. */
export async function conversationIds(
  { id, continues }: RunRecord,
  find: (id: string) => Promise<StoredRun>,
): Promise<string[]> {
  const earlier = continues && (await find(continues).catch(unlessRunNotFound));
  return [id, ...(earlier ? await conversationIds(earlier.record, find) : [])];
}

/** Present if a run above this one had a worktree, or if that cannot be ruled out because the run has been pruned. */
async function worktreeAbove({ id, inherited }: RunRecord, store: RunStore): Promise<{ work?: SavedWork } | undefined> {
  if (!inherited) return undefined;
  const above = await store.find(inherited.from).catch(unlessRunNotFound);
  if (!above?.request) return {};
  if (!above.request.worktree) return worktreeAbove(above.record, store);
  if (!above.record.owner && !hasWorktree(above.record)) return { work: workToBuildOn(above.record) };
  const reason = `Run ${id} started from the worktree of run ${inherited.from}, which still has it. Wait for that run to end.`;
  throw new SubagentError("AGENT_FAILED", reason);
}

/** A resumed run keeps its ID and its transcript. This first waits for the run's last owner to finish cleaning up. */
export async function resumePoint(id: string, store: RunStore): Promise<StartingPoint> {
  const timeout = AbortSignal.timeout(RELEASE_WAIT_MS);
  // After the timeout, the record names the owner for the error.
  const { record } = await store.waitUntilReleased(id, timeout).catch(() => store.find(id));
  if (record.owner) throw belongsElsewhere(record, "stop");
  return { record: { sessionId: undefined, ...reopened(record) }, work: unappliedWork(record) };
}

/** A retry starts afresh, except that retrying a continuation starts from the conversation that it continued. */
async function retryPoint(record: RunRecord, store: RunStore): Promise<StartingPoint> {
  const { id, state, continues, isSameTask, verification, sandbox } = record;
  if (state !== "failed" && state !== "stopped")
    throw new SubagentError("AGENT_FAILED", `Run ${id} is ${state}, and only a failed or stopped run can be retried.`);
  const start = continues
    ? await endOf((await store.find(continues)).record, store, { isSameTask: !!isSameTask })
    : undefined;
  return { ...start, record: { ...start?.record, retryOf: id, verification, sandbox } };
}

/** Without a message, the new run finishes the old one's task, and gets the steering that the old one never read. */
async function continuationPoint(
  record: RunRecord,
  message: string | undefined,
  store: RunStore,
): Promise<StartingPoint> {
  const { id, state, undelivered, verification, sandbox } = record;
  if (!message && state === "completed") throw invalid(`Run ${id} has completed. Give a message to continue it`);
  if (!message && record.error?.code === "NEEDS_INPUT")
    throw invalid(`Run ${id} needs input. Give your answer as the message to continue it`);
  const end = await endOf(record, store, { isSameTask: !message });
  if (message && !end.transcript?.entries.includes('"role":"user"')) throw noConversation(id);
  // An answer such as "yes" would be a poor name for the run.
  const excerpt = record.error?.code === "NEEDS_INPUT" ? record.excerpt : undefined;
  return { ...end, record: { ...end.record, excerpt, verification, sandbox, ...(!message && { undelivered }) } };
}

/** A settled run's conversation and files. */
async function endOf(
  record: RunRecord,
  store: RunStore,
  { isSameTask }: { isSameTask: boolean },
): Promise<StartingPoint> {
  const { id, transcriptPath, checkout: worktree, ignoredFiles, dueRuns } = record;
  if (hasWorktree(record)) {
    throw new SubagentError(
      "WORKTREE_FAILED",
      `Run ${id} still has its worktree at ${worktree?.path}. Take the work from there, or discard it.`,
    );
  }
  // A transcript that is missing or damaged is refused as no conversation.
  const transcript = transcriptPath && (await readHistory(transcriptPath).catch(ignore));
  if (!transcript) throw noConversation(id);
  return {
    record: { continues: id, isSameTask, ignoredFiles, dueRuns },
    transcript: { ...transcript, entries: withRunStart(transcript.entries, { isSameTask }) },
    work: await savedWorkOf(record, store),
  };
}

async function savedWorkOf(record: RunRecord, store: RunStore): Promise<SavedWork | undefined> {
  const { changes, continues, progress } = record;
  if (changes) return workToBuildOn(record);
  // A continuation that ended before its first turn has no changes of its own, so use those of the run it continued.
  const hadNoTurn = progress.state.tools.length === 0;
  const earlier = continues && hadNoTurn ? await store.find(continues).catch(unlessRunNotFound) : undefined;
  return earlier && savedWorkOf(earlier.record, store);
}

function noConversation(id: string): SubagentError {
  return new SubagentError("AGENT_FAILED", `Run ${id} has no conversation to continue. Retry it, or launch a new run.`);
}

function requestOf({ record, request }: StoredRun, changes: Partial<RunRequest>): RunRequest {
  if (request) return parseArguments(RunRequest, { ...request, ...changes });
  throw new SubagentError("INTERNAL_ERROR", `The request of run ${record.id} is missing or damaged. Launch a new run.`);
}

/** Moves the parent to the run's directory, with the trust that the run had there unless the user has withdrawn it. */
export function parentAt(
  record: Pick<RunRecord, "cwd" | "trusted" | "approved">,
  parent: Parent,
  { sdk, agentDir }: Installation,
): Parent {
  const { cwd } = record;
  if (cwd === undefined || cwd === parent.cwd) return parent;
  const decision = new sdk.ProjectTrustStore(agentDir).get(cwd);
  const trusted = record.trusted !== false && !!(decision ?? record.trusted);
  // The parent's `requestApproval` would ask about its own directory.
  return { ...parent, cwd, trusted, approved: trusted && !!(decision ?? record.approved), requestApproval: undefined };
}

/** A continuation uses the earlier run's model if still available, even if the parent has chosen another. */
function withModelOf({ progress: { state } }: RunRecord, parent: Parent): Parent {
  const model = state.model && parent.models.find(state.model.provider, state.model.model);
  if (!model || !parent.models.hasConfiguredAuth(model)) return parent;
  return { ...parent, model, thinking: v.is(ThinkingLevel, state.thinking) ? state.thinking : parent.thinking };
}
