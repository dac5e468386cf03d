// Launches that start from a stored run: a retry, or a continuation.

import * as v from "valibot";
import { ThinkingLevel } from "../../protocol/job.ts";
import type { Continuation, Origin } from "../config/plan.ts";
import type { Parent } from "../domain/parent.ts";
import { hasWorktree, type RunRecord, unappliedWork } from "../domain/record.ts";
import { type ContinueRequest, parseArguments, RunRequest } from "../domain/request.ts";
import { invalid } from "../input/issues.ts";
import type { Installation } from "../pi-adapter/installation.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { StoredRun } from "../store/format.ts";
import type { RunStore } from "../store/run-store.ts";
import { readHistory } from "../store/transcript.ts";

type Relaunch = [request: RunRequest, parent: Parent, origin: Origin];

/** The stored request again, in the directory where it first ran. */
export async function retryOf(
  stored: StoredRun,
  mode: RunRequest["mode"],
  parent: Parent,
  store: RunStore,
): Promise<Relaunch> {
  const { id, state, continues, promptedSince, verification } = stored.record;
  if (state !== "failed" && state !== "stopped")
    throw new SubagentError("AGENT_FAILED", `Run ${id} is ${state}, and only a failed or stopped run can be retried.`);
  // The prompt of a continuation means nothing without the conversation that it followed.
  const earlier = continues ? await continuationOf((await store.find(continues)).record, store) : undefined;
  const finishes = promptedSince === undefined ? undefined : { promptedSince, steers: [] };
  const origin = { retryOf: id, verification, continues: earlier && { ...earlier, finishes } };
  return [requestOf(stored, { mode: mode ?? stored.record.mode }), parent, origin];
}

/** A settled run's conversation, options and saved changes, and then this message. */
export async function sequelOf(
  stored: StoredRun,
  { message, mode = "background" }: ContinueRequest,
  parent: Parent,
  store: RunStore,
): Promise<Relaunch> {
  const { id, state, promptedSince, startedAt, undelivered = [], verification } = stored.record;
  if (!message && state === "completed") throw invalid(`Run ${id} has completed. Give a message to continue it`);
  const continues = await continuationOf(stored.record, store);
  if (message && !continues.transcript.entries.includes('"role":"user"')) throw noConversation(id);
  const finishes = message ? undefined : { promptedSince: promptedSince ?? startedAt, steers: undelivered };
  const request = requestOf(stored, { ...(message && { prompt: message }), mode });
  return [request, withModelOf(stored.record, parent), { continues: { ...continues, finishes }, verification }];
}

function requestOf({ record, request }: StoredRun, changes: Partial<RunRequest>): RunRequest {
  if (!request)
    throw new SubagentError(
      "INTERNAL_ERROR",
      `The request of run ${record.id} is missing or damaged. Launch a new run.`,
    );
  return parseArguments(RunRequest, { ...request, ...changes });
}

/** The parent as if it were in the run's directory. That has the trust it had then, unless the user has withdrawn it. */
export function parentAt(record: RunRecord, parent: Parent, { sdk, agentDir }: Installation): Parent {
  const { cwd } = record;
  if (cwd === undefined || cwd === parent.cwd) return parent;
  const decision = new sdk.ProjectTrustStore(agentDir).get(cwd);
  const trusted = record.trusted === undefined ? decision === true : record.trusted && decision !== false;
  // The parent's question would be about its own directory.
  return { ...parent, cwd, trusted, approved: trusted && !!(decision ?? record.approved), requestApproval: undefined };
}

/** A conversation goes on with the model that it had, even if the parent has since chosen another. */
function withModelOf({ progress: { state } }: RunRecord, parent: Parent): Parent {
  const model = state.model && parent.models.find(state.model.provider, state.model.model);
  if (!model || !parent.models.hasConfiguredAuth(model)) return parent;
  return { ...parent, model, thinking: v.is(ThinkingLevel, state.thinking) ? state.thinking : parent.thinking };
}

async function continuationOf(record: RunRecord, store: RunStore): Promise<Continuation> {
  const { id, transcriptPath, checkout } = record;
  if (hasWorktree(record)) {
    throw new SubagentError(
      "WORKTREE_FAILED",
      `Run ${id} still has its worktree at ${checkout?.path}. Take the work from there, or discard it.`,
    );
  }
  const transcript = transcriptPath && (await readHistory(transcriptPath).catch(ignore));
  if (!transcript) throw noConversation(id);
  return { id, transcript, resume: await savedChanges(record, store), ignoredFiles: record.ignoredFiles };
}

function noConversation(id: string): SubagentError {
  return new SubagentError("AGENT_FAILED", `Run ${id} has no conversation to continue. Retry it, or launch a new run.`);
}

async function savedChanges(record: RunRecord, store: RunStore): Promise<Continuation["resume"]> {
  const { changes, continues, progress } = record;
  if (changes) return unappliedWork(record);
  // A continuation that ended before its first turn has the conversation, while the changes are still its forebear's.
  const earlier =
    continues && progress.state.tools.length === 0 ? await store.find(continues).catch(ignore) : undefined;
  return earlier && savedChanges(earlier.record, store);
}
