// A run on its way from one store to another.

import { rm, writeFile } from "node:fs/promises";
import * as v from "valibot";
import type { Repository } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import type { RunRequest } from "../domain/request.ts";
import { settled } from "../domain/states.ts";
import { endings } from "../shared/endings.ts";
import type { StoredRun } from "../store/format.ts";
import type { RunStore } from "../store/run-store.ts";
import { unbundle } from "../worktrees/bundle.ts";
import { nameCheckout } from "../worktrees/create.ts";
import { sharedGit } from "../worktrees/git.ts";
import { recordWork } from "../worktrees/save.ts";
import { type CheckpointSummary, check, InsidePath } from "./wire.ts";

export interface Checkpoint {
  summary: CheckpointSummary;
  transcript: Buffer;
  /** The commits of its work that the batch's snapshot lacks. */
  bundle: Buffer;
}

/** What a run is given by the store that takes it in. */
export interface Destination {
  own: Pick<RunRecord, "id" | "batch" | "cwd" | "trusted" | "approved" | "sessionId" | "verification">;
  request: RunRequest;
  repository: Repository;
}

/** Stores the run as a settled one, with its changes on a branch. It replaces whatever was there under its ID. */
export async function importCheckpoint(
  { summary, transcript, bundle }: Checkpoint,
  { own, request, repository }: Destination,
  store: RunStore,
): Promise<StoredRun> {
  const { folders } = store;
  await folders.create(own.id);
  const record: RunRecord = {
    ...settled({ ...summary.record, ...own, mode: "background" }, endings.interrupted()),
    transcriptPath: folders.path(own.id, "transcript.jsonl"),
  };
  if (transcript.length > 0) await writeFile(record.transcriptPath as string, transcript, { mode: 0o600 });
  const run = { record, request, value: record.state === "completed" ? (summary.value ?? null) : undefined };

  if (summary.work) {
    run.request = inWorktree(request);
    const named = nameCheckout(run.request.worktree as string, own.id, repository, folders.root);
    record.checkout = { ...named, ...summary.work, phase: "removed" };
    const git = sharedGit(named);
    await unbundle(git, bundle);
    const files = check(v.array(InsidePath), "changes", await git.changedFiles(summary.work.base, summary.work.saved));
    const { base, saved } = summary.work;
    Object.assign(record, await recordWork({ ...record.checkout, base }, saved, files, folders.path(own.id)));
  }
  await rm(folders.path(own.id, "failure.json"), { force: true });
  await store.saveEverywhere(run);
  return run;
}

/** On a machine, no task edits a checkout that is anybody's. */
export function inWorktree(request: RunRequest): RunRequest {
  return { ...request, worktree: request.worktree ?? "work" };
}
