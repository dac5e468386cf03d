// What happens to a worktree once its run has ended. By the worktree's phase:
//
//   creating  It holds no work yet, and is only removed.
//   ready     Its work is saved (save.ts), and the record is stored with the phase "saved".
//   saved     Its files go back to the pool, or are removed.
//   removed   The record keeps only what applying the changes needs.
//
// Nothing is removed until the store has the saved work. Every step can be repeated, so after a failure or a crash, a
// later manager starts again from the stored phase. The caller stores the record that is returned.
//
// `record.checkout` has the worktree's whole state. `record.worktree` is only what a status shows of it while it exists.

import { existsSync } from "node:fs";
import { withAppliedTo } from "../../domain/changes/applied.ts";
import { CREDENTIAL_WARNING, credentialWarning } from "../../domain/changes/credential.ts";
import { type FileSnapshot, isReady, type Worktree } from "../../domain/changes/worktree.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import { verifyWritesWarning } from "../../domain/verify-command.ts";
import { sharedGit } from "../../git/git.ts";
import { messageOf } from "../../shared/errors.ts";
import { deleteUnusedBranch, removeStaleLocks } from "../branches.ts";
import { judged } from "../flags/judge.ts";
import { keepIgnoredOutput } from "../ignored/ignored-output.ts";
import { WORK_SUBJECT } from "../own-commits.ts";
import type { WorktreePool } from "../pool.ts";
import { removeWorktree } from "../remove.ts";
import { rewind } from "./rewind.ts";
import { type SavedChanges, saveChanges } from "./save.ts";

const KEPT_WARNING = "The worktree was kept";
const STRAY_COMMITS_WARNING =
  "The subagent left work in a stash, or on another branch, a tag or a detached HEAD. It is in the history of the run's branch, and not in the patch.";

type AppliedTo = NonNullable<RunRecord["appliedTo"]>;

/** Present if the run's own manager is finishing the worktree. */
interface Pooling {
  /** The pool that the worktree came from. */
  pool: WorktreePool;
  /** Whether another run may have the files. */
  isReusable: boolean;
}

/**
 * Saves the run's work, and gives its worktree up. `folder` is the run's own, and gets the patch. If a step fails, the
 * worktree is kept, and the returned record has a warning that says why.
 */
export async function finishWorktree(
  ended: RunRecord,
  folder: string,
  storeRecord: (record: RunRecord) => Promise<void>,
  pooling?: Pooling,
): Promise<RunRecord> {
  if (!ended.checkout) return ended;
  const { beforeVerify, ...asFound } = ended.checkout;
  // Each step updates this, so that a failure does not lose what the earlier steps did.
  let record: RunRecord = { ...withoutWarningsOfEarlierTry(ended), checkout: asFound };
  try {
    await removeStaleLocks(asFound);
    if (isReady(asFound)) {
      if (beforeVerify) record = await undoInterruptedVerify(record, asFound, beforeVerify);
      const result = await saveChanges(asFound, folder, commitMessageOf(record));
      record = await withSavedChanges(record, result, folder);
      // This comes after saving, so that the user can still apply the rest of the work.
      refuseToLoseSubmodules(result.unsavedSubmodules);
      record = { ...record, checkout: { ...result.worktree, phase: "saved" } };
      await storeRecord(record);
    }
    await releaseOrRemove(asFound, pooling);
    if (!record.changes) await deleteUnusedBranch(asFound);
    return withWorktreeRemoved(record);
  } catch (error) {
    return withWorktreeKept(record, asFound, error);
  }
}

/** This try gives those warnings again if they are still true. */
function withoutWarningsOfEarlierTry(record: RunRecord): RunRecord {
  const warnings = record.warnings?.filter(
    (warning) => !warning.startsWith(KEPT_WARNING) && !warning.startsWith(CREDENTIAL_WARNING),
  );
  return { ...record, warnings: warnings?.length ? warnings : undefined };
}

/** The run's owner died during the verify command, so it never undid what that command wrote. */
async function undoInterruptedVerify(record: RunRecord, worktree: Worktree, before: FileSnapshot): Promise<RunRecord> {
  try {
    await rewind(worktree, before);
    return record;
  } catch (error) {
    return withWarning(record, verifyWritesWarning(error));
  }
}

function commitMessageOf({ label, id }: RunRecord): string {
  // Git refuses a message with a NUL.
  return `${WORK_SUBJECT} ${label ?? id}`.replaceAll("\0", "");
}

/** Adds the changes to the record, with their flags and warnings, and the ignored files that are kept beside them. */
async function withSavedChanges(record: RunRecord, result: SavedChanges, folder: string): Promise<RunRecord> {
  const { worktree, changes } = result;
  const output = existsSync(worktree.path)
    ? await keepIgnoredOutput(worktree, folder, changes?.files ?? [])
    : { ignoredFiles: record.ignoredFiles, warnings: [] };
  const appliedTo = await carryOverApplies(record, result);
  const updated = { ...record, checkout: worktree, changes, ignoredFiles: output.ignoredFiles };
  const warnings = [
    ...(changes?.credentialIn ? [credentialWarning(record.id, changes.credentialIn)] : []),
    ...result.warnings,
    ...output.warnings,
    ...(result.hasStrayCommits ? [STRAY_COMMITS_WARNING] : []),
  ];
  return warnings.reduce(withWarning, await judged(withAppliedTo(updated, appliedTo)));
}

/** An earlier try may have saved the same files as another commit. If the user applied that one, this one is applied. */
async function carryOverApplies(earlier: RunRecord, { worktree, changes }: SavedChanges): Promise<AppliedTo> {
  const { appliedTo = [] } = earlier;
  const earlierCommit = earlier.changes && earlier.checkout?.saved;
  if (!earlierCommit || !changes) return appliedTo;
  const differing = await sharedGit(worktree).changedFiles(earlierCommit, worktree.saved);
  if (differing.length > 0) return appliedTo;
  return appliedTo.map((place) => (place.saved === earlierCommit ? { ...place, saved: worktree.saved } : place));
}

/** The worktree has the only copy of that work, so it must be kept. */
function refuseToLoseSubmodules(unsaved: string[]): void {
  if (unsaved.length === 0) return;
  throw new Error(
    `the submodule ${unsaved.join(", ")} has work that a patch cannot hold. Copy that work, apply the run's changes, and only then discard them`,
  );
}

/** A worktree that was found in any phase but "ready" may be half made or half removed, so it is never reused. */
async function releaseOrRemove(asFound: Worktree, pooling: Pooling | undefined): Promise<void> {
  if (pooling?.isReusable && isReady(asFound)) {
    const isReleased = await pooling.pool.release(asFound);
    if (isReleased) return;
  }
  await removeWorktree(asFound);
  pooling?.pool.discard(asFound);
}

function withWorktreeRemoved(record: RunRecord): RunRecord {
  if (!record.changes || !record.checkout) return { ...record, worktree: undefined, checkout: undefined };
  const removed: Worktree = {
    ...record.checkout,
    phase: "removed",
    firstBase: undefined,
    slot: undefined,
    keyPrints: undefined,
    redirects: undefined,
    packages: undefined,
    commandTimes: undefined,
    sandbox: undefined,
  };
  return { ...record, worktree: undefined, checkout: removed };
}

function withWorktreeKept(record: RunRecord, { path, branch }: Worktree, error: unknown): RunRecord {
  return withWarning({ ...record, worktree: { path, branch } }, `${KEPT_WARNING}: ${messageOf(error)}.`);
}
