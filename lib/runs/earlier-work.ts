// How a run starts from a stored one. A retry, a continuation and a resumed task each become a `StartingPoint`.

import * as v from "valibot";
import { ThinkingLevel } from "../../protocol/job.ts";
import type { StartingPoint } from "../config/plan.ts";
import type { SavedWork } from "../domain/checkout.ts";
import type { Parent } from "../domain/parent.ts";
import { hasWorktree, type RunRecord, unappliedWork } from "../domain/record.ts";
import { type Launch, parseArguments, RunRequest } from "../domain/request.ts";
import { reopened } from "../domain/states.ts";
import { invalid } from "../input/issues.ts";
import type { Installation } from "../pi-adapter/installation.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { StoredRun } from "../store/format.ts";
import type { RunStore } from "../store/run-store.ts";
import { readHistory } from "../store/transcript.ts";

/** What a launch is planned from. */
export interface LaunchInput {
  request: RunRequest;
  parent: Parent;
  from?: StartingPoint;
}

/** Builds a retry or continuation: the stored request, with any new message, in its original directory. */
export async function launchFrom(
  stored: StoredRun,
  launch: Exclude<Launch, { kind: "run" }>,
  caller: Parent,
  { store, installation }: { store: RunStore; installation: Installation },
): Promise<LaunchInput> {
  const { record } = stored;
  const parent = parentAt(record, caller, installation);
  if (launch.kind === "retry") {
    const from = await retryPoint(record, store);
    return { request: requestOf(stored, { mode: launch.request.mode ?? record.mode }), parent, from };
  }
  const { message, mode = "background" } = launch.request;
  const from = await continuationPoint(record, message, store);
  const request = requestOf(stored, { ...(message && { prompt: message }), mode });
  return { request, parent: withModelOf(record, parent), from };
}

/** A resumed run keeps its ID and its transcript. */
export function resumePoint(record: RunRecord): StartingPoint {
  return { record: { sessionId: undefined, ...reopened(record) }, work: unappliedWork(record) };
}

/** A retry starts afresh, except that retrying a continuation starts from the conversation that it continued. */
async function retryPoint(record: RunRecord, store: RunStore): Promise<StartingPoint> {
  const { id, state, continues, promptedSince, verification } = record;
  if (state !== "failed" && state !== "stopped")
    throw new SubagentError("AGENT_FAILED", `Run ${id} is ${state}, and only a failed or stopped run can be retried.`);
  const start = continues ? await endOf((await store.find(continues)).record, store) : undefined;
  return { ...start, record: { ...start?.record, retryOf: id, promptedSince, verification } };
}

/** Without a message, the new run finishes the old one's task, and gets the steering that the old one never read. */
async function continuationPoint(
  record: RunRecord,
  message: string | undefined,
  store: RunStore,
): Promise<StartingPoint> {
  const { id, state, startedAt, promptedSince = startedAt, undelivered, verification } = record;
  if (!message && state === "completed") throw invalid(`Run ${id} has completed. Give a message to continue it`);
  const end = await endOf(record, store);
  if (message && !end.transcript?.entries.includes('"role":"user"')) throw noConversation(id);
  return { ...end, record: { ...end.record, verification, ...(!message && { promptedSince, undelivered }) } };
}

/** A settled run's conversation and files. */
async function endOf(record: RunRecord, store: RunStore): Promise<StartingPoint> {
  const { id, transcriptPath, checkout, ignoredFiles } = record;
  if (hasWorktree(record)) {
    throw new SubagentError(
      "WORKTREE_FAILED",
      `Run ${id} still has its worktree at ${checkout?.path}. Take the work from there, or discard it.`,
    );
  }
  const transcript = transcriptPath && (await readHistory(transcriptPath).catch(ignore));
  if (!transcript) throw noConversation(id);
  return { record: { continues: id, ignoredFiles }, transcript, work: await savedWorkOf(record, store) };
}

async function savedWorkOf(record: RunRecord, store: RunStore): Promise<SavedWork | undefined> {
  const { changes, continues, progress } = record;
  if (changes) return unappliedWork(record);
  // A continuation that ended before its first turn has no changes of its own, so use those of the run it continued.
  const hadNoTurn = progress.state.tools.length === 0;
  const earlier = continues && hadNoTurn ? await store.find(continues).catch(ignore) : undefined;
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
function parentAt(record: RunRecord, parent: Parent, { sdk, agentDir }: Installation): Parent {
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
