// A checkpoint is a run in a form that another machine can store: its record, its transcript and its commits.

import * as v from "valibot";
import { grants, mergeSandboxes } from "../../config/sandbox.ts";
import type { Repository } from "../../domain/changes/worktree.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import type { RunRequest } from "../../domain/request.ts";
import { settled } from "../../domain/states.ts";
import { unbundle } from "../../git/bundle.ts";
import { sharedGit } from "../../git/git.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { endings } from "../../shared/endings.ts";
import { importRun } from "../../store/add-run.ts";
import type { StoredRun } from "../../store/database/format.ts";
import { nameWorktree } from "../../worktrees/create/create.ts";
import { judged } from "../../worktrees/flags/judge.ts";
import { recordWork } from "../../worktrees/save/record-work.ts";
import { type CheckpointSummary, check, InsidePath } from "./wire.ts";

export interface Checkpoint {
  summary: CheckpointSummary;
  transcript: Buffer;
  /** The commits of its work that the batch's snapshot lacks. */
  bundle: Buffer;
}

/** The fields of a run that belong to the machine which imports it. */
export interface Destination {
  own: Pick<RunRecord, "id" | "batch" | "cwd" | "trusted" | "approved" | "sessionId" | "verification" | "sandbox">;
  request: RunRequest;
  repository: Repository;
}

/** Stores the run as a settled one, with its changes on a branch. It replaces whatever was there under its ID. */
export async function importCheckpoint(
  { summary, transcript, bundle }: Checkpoint,
  { own, request, repository }: Destination,
  { store, installation }: Manager,
): Promise<StoredRun> {
  const { work } = summary;
  // A node may have had the sandbox on by itself. It then stays on, but only this machine can loosen it here.
  const elsewhere = summary.record.sandbox;
  const sandbox = elsewhere ? mergeSandboxes(own.sandbox, { ...elsewhere, ...grants(() => []) }) : own.sandbox;
  const record = settled({ ...summary.record, ...own, sandbox, mode: "background" }, endings.interrupted());
  const run = {
    request: work ? inWorktree(request) : request,
    value: record.state === "completed" ? (summary.value ?? null) : undefined,
  };
  const importWork = async (folder: string): Promise<Partial<RunRecord>> => {
    if (!work) return {};
    const named = nameWorktree(inWorktree(request).worktree, own.id, repository, installation.storageDir);
    const git = sharedGit(named);
    await unbundle(git, bundle);
    const files = check(v.array(InsidePath), "changes", await git.changedFiles(work.base, work.saved));
    const { base, saved, credentialIn: foundElsewhere } = work;
    const worktree = { ...named, base, saved, phase: "removed" as const };
    const recorded = await recordWork(worktree, { commit: saved, files, foundElsewhere }, folder);
    const warned = recorded.warnings.reduce(withWarning, record);
    return judged({ ...warned, checkout: recorded.worktree, changes: recorded.changes });
  };
  return { ...run, record: await importRun(store, { ...run, record, transcript }, importWork) };
}

/** On a node, a task that edits files always does so in a worktree, and never in the node's own clone. */
export function inWorktree(request: RunRequest): RunRequest & { worktree: string } {
  return { ...request, worktree: request.worktree ?? "work" };
}
