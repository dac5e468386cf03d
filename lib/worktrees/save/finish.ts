import { existsSync } from "node:fs";
import { withAppliedTo } from "../../domain/changes/applied.ts";
import { CREDENTIAL_WARNING, credentialWarning } from "../../domain/changes/credential.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import { verifyWritesWarning } from "../../domain/verify-command.ts";
import { sharedGit } from "../../git/git.ts";
import { messageOf } from "../../shared/errors.ts";
import { deleteUnusedBranch } from "../branches.ts";
import { judged } from "../flags/judge.ts";
import { keepIgnoredOutput } from "../ignored/ignored-output.ts";
import { WORK_SUBJECT } from "../own-commits.ts";
import type { WorktreePool } from "../pool.ts";
import { removeWorktree } from "../remove.ts";
import { rewind } from "./rewind.ts";
import { saveChanges } from "./save.ts";

const KEPT_WARNING = "The worktree was kept";
const STRAY_COMMITS_WARNING =
  "The subagent left work in a stash, or on another branch, a tag or a detached HEAD. It is in the history of the run's branch, and not in the patch.";

/**
 * Saves the run's work, and only then removes the worktree or returns it to its pool. If a step fails, the returned
 * record lets a later manager finish the job.
 */
export async function finishWorktree(
  start: RunRecord,
  folder: string,
  commit: (record: RunRecord) => Promise<void>,
  pool?: { worktrees: WorktreePool; isReusable: boolean },
): Promise<RunRecord> {
  const warnings = start.warnings?.filter(
    (warning) => !warning.startsWith(KEPT_WARNING) && !warning.startsWith(CREDENTIAL_WARNING),
  );
  let record: RunRecord = { ...start, warnings: warnings?.length ? warnings : undefined };
  const { beforeVerify, ...worktree } = start.checkout as Worktree;
  record.checkout = worktree;
  try {
    if (worktree.phase === "ready") {
      // `beforeVerify` is still set if the run's owner died during the verify command. Undo that command's changes.
      if (beforeVerify)
        await rewind(worktree, beforeVerify).catch((error) => {
          record = withWarning(record, verifyWritesWarning(error));
        });
      const message = `${WORK_SUBJECT} ${record.label ?? record.id}`.replaceAll("\0", "");
      const {
        checkout: saved,
        changes,
        unsaved,
        hasStrays,
        warnings: ofHistory,
      } = await saveChanges(worktree, folder, message);
      const { ignoredFiles, warnings: lost = [] } = existsSync(worktree.path)
        ? await keepIgnoredOutput(worktree, folder, changes?.files ?? [])
        : { ignoredFiles: record.ignoredFiles };
      // An earlier try may have saved the same files, and the user may have applied them since.
      const isKnown =
        changes &&
        record.changes &&
        worktree.saved &&
        (await sharedGit(worktree).changedFiles(worktree.saved, saved.saved as string)).length === 0;
      const appliedTo = (record.appliedTo ?? []).map((place) =>
        isKnown && place.saved === worktree.saved ? { ...place, saved: saved.saved as string } : place,
      );
      record = await judged(withAppliedTo({ ...record, changes, ignoredFiles, checkout: saved }, appliedTo));
      const ofCredential = changes?.credentialIn ? [credentialWarning(record.id, changes.credentialIn)] : [];
      const notes = [...ofCredential, ...ofHistory, ...lost, ...(hasStrays ? [STRAY_COMMITS_WARNING] : [])];
      if (notes.length > 0) record.warnings = [...new Set([...(record.warnings ?? []), ...notes])];
      if (unsaved.length > 0) {
        throw new Error(
          `the submodule ${unsaved.join(", ")} has work that a patch cannot hold. Copy that work, apply the run's changes, and only then discard them`,
        );
      }
      record = { ...record, checkout: { ...saved, phase: "saved" } };
      await commit(record);
    }
    const isReleased = worktree.phase === "ready" && pool?.isReusable && (await pool.worktrees.release(worktree));
    if (!isReleased) {
      await removeWorktree(worktree);
      pool?.worktrees.discard(worktree);
    }
    if (!record.changes) await deleteUnusedBranch(worktree);
    return {
      ...record,
      worktree: undefined,
      checkout: record.changes && {
        ...(record.checkout as Worktree),
        phase: "removed",
        slot: undefined,
        keyPrints: undefined,
        redirects: undefined,
        packages: undefined,
        commandTimes: undefined,
        sandbox: undefined,
      },
    };
  } catch (error) {
    const { path, branch } = worktree;
    return {
      ...record,
      worktree: { path, branch },
      warnings: [...(record.warnings ?? []), `${KEPT_WARNING}: ${messageOf(error)}.`],
    };
  }
}
