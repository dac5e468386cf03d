// A run on its way from one store to another.

import { rm, writeFile } from "node:fs/promises";
import * as v from "valibot";
import { endings } from "../../../protocol/endings.ts";
import type { Archive } from "../../archive/archive.ts";
import type { Repository } from "../../shapes/checkout.ts";
import type { RunRecord } from "../../shapes/record.ts";
import type { RunRequest } from "../../shapes/request.ts";
import { settled } from "../../shapes/states.ts";
import type { StoredRun } from "../../store/format.ts";
import { unbundle } from "../../worktrees/bundle.ts";
import { nameCheckout } from "../../worktrees/create.ts";
import { sharedGit } from "../../worktrees/git.ts";
import { recordWork } from "../../worktrees/save.ts";
import { type Checkpoint, check, InsidePath } from "./wire.ts";

export interface Parcel {
  checkpoint: Checkpoint;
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
export async function unpack(
  { checkpoint, transcript, bundle }: Parcel,
  { own, request, repository }: Destination,
  archive: Archive,
): Promise<StoredRun> {
  const { folders } = archive;
  await folders.create(own.id);
  const record: RunRecord = {
    ...settled({ ...checkpoint.record, ...own, mode: "background" }, endings.interrupted()),
    transcriptPath: folders.path(own.id, "transcript.jsonl"),
  };
  if (transcript.length > 0) await writeFile(record.transcriptPath as string, transcript, { mode: 0o600 });
  const run = { record, request, value: record.state === "completed" ? (checkpoint.value ?? null) : undefined };

  if (checkpoint.work) {
    run.request = inWorktree(request);
    const named = nameCheckout(run.request.worktree as string, own.id, repository, folders.root);
    record.checkout = { ...named, ...checkpoint.work, phase: "removed" };
    const git = sharedGit(named);
    await unbundle(git, bundle);
    const files = check(
      v.array(InsidePath),
      "changes",
      await git.changedFiles(checkpoint.work.base, checkpoint.work.saved),
    );
    const { base, saved } = checkpoint.work;
    Object.assign(record, await recordWork({ ...record.checkout, base }, saved, files, folders.path(own.id)));
  }
  await rm(folders.path(own.id, "failure.json"), { force: true });
  await archive.saveEverywhere(run);
  return run;
}

/** On a machine, no task edits a checkout that is anybody's. */
export function inWorktree(request: RunRequest): RunRequest {
  return { ...request, worktree: request.worktree ?? "work" };
}
