// Ends an apply or undo that was cut short, so that each of its runs is whole or absent.
import { existsSync } from "node:fs";
import { type FilesChange, isApply, type LogEntry, type ReplacedFile } from "../../domain/changes/log-entry.ts";
import { NO_DIGEST } from "../../git/checkout/exact-files.ts";
import { withCheckoutLock } from "../../git/checkout/lock.ts";
import { Replacement, removeStaging } from "../../git/checkout/replace.ts";
import { Git, sharedGit } from "../../git/git.ts";
import { commitsIn, currentBranch } from "../../git/head.ts";
import { isGone } from "../../git/layout.ts";
import { currentFiles } from "../../git/snapshot.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { isInside, realPath } from "../../shared/paths.ts";
import { listed } from "../../shared/text/wording.ts";
import { isDead } from "../../system/processes/owners.ts";
import type { RunStore } from "../run-store.ts";
import { ApplyLog, pendingEntries } from "./apply-log.ts";

/** `mixed` means that it was reversed, except in files where the user has since edited what it wrote. */
export type Settled = { outcome: "finished" | "reversed" } | { outcome: "mixed"; message: string };

/** A checkout whose files may be half written. */
export interface Unsettled {
  root: string;
  error: unknown;
}

/**
 * Settles the pending entries of processes that have died. Call it before acting on runs' changes or the user's files.
 * It resolves to the failures, so that one checkout's trouble stops no work in another.
 */
export async function settleAbandoned(store: RunStore, onMixed?: (message: string) => void): Promise<Unsettled[]> {
  const unsettled: Unsettled[] = [];
  for (const entry of await pendingEntries(store)) {
    if (!(await isDead(entry.owner))) continue;
    try {
      const settled = await withCheckoutLock(entry, {}, () => settlePending(store, entry.root));
      if (settled?.outcome === "mixed") onMixed?.(settled.message);
    } catch (error) {
      unsettled.push({ root: entry.root, error });
    }
  }
  return unsettled;
}

/** Throws the failure of the checkout that the directory is in, if that has one. */
export function refuseIfUnsettled(unsettled: Unsettled[], directory: string): void {
  for (const { root, error } of unsettled) if (isInside(root, realPath(directory))) throw error;
}

/** Commits or aborts the checkout's pending entry, if it has one. The caller must hold the checkout's lock. */
export async function settlePending(store: RunStore, root: string): Promise<Settled | undefined> {
  const log = new ApplyLog(store, root);
  const entry = await log.pending();
  if (!entry) return undefined;
  const settled = await settleChange(entry, log.copiesOf(entry.id)).catch((cause) => {
    const problem = `An interrupted change to the files in ${root} could not be finished or reversed: ${messageOf(cause)}`;
    const remedy = `Correct that and try again, or check the files with "git status" and delete ${log.pendingFile}.`;
    throw new SubagentError("WORKTREE_FAILED", `${problem}. ${remedy}`, { cause });
  });
  await removeStaging(root);
  if (settled.outcome === "finished") await log.commit(entry);
  if (settled.outcome === "reversed") await log.abort(entry);
  if (settled.outcome === "mixed") await log.abortKeepingCopies(entry, settled.message);
  return settled;
}

async function settleChange(entry: LogEntry, copies: string): Promise<Settled> {
  const { commonDir, change } = entry;
  if (change.kind === "mixed") return { outcome: "mixed", message: change.message };
  if (change.kind === "preparing" || !existsSync(commonDir)) return { outcome: "reversed" };
  if (change.kind === "branch") {
    const hasMoved = (await commitsIn(sharedGit({ commonDir }), change.ref, [change.tip])).size > 0;
    return { outcome: hasMoved ? "finished" : "reversed" };
  }
  if (await isGone(entry)) return { outcome: "reversed" };
  return settleFiles(entry, change, copies);
}

/** Reversing is the default, since the user may no longer want the change. */
async function settleFiles(entry: LogEntry, change: FilesChange, copies: string): Promise<Settled> {
  const git = new Git(entry.root);
  const replacement = new Replacement(git, copies, change);
  const { isComplete, editedWritten, editedUnwritten, takenBack } = await replacement.progress();
  if (isComplete) return { outcome: "finished" };
  const isSameBranch = (await currentBranch(git)) === change.branch;
  const touched = [...editedWritten, ...editedUnwritten, ...takenBack];
  // On the same branch, compare with the commit from before the write, since a newer one may hold half of the change.
  const head = isSameBranch ? change.head : "HEAD";
  const reset = await filesResetByUser(git, change.files, { head, touched, isUndo: !isApply(entry) });

  // Reversing would lose what the user has built on the change, so it is finished instead if it can be made whole.
  const isBuiltOn = editedWritten.length > 0;
  const wouldBeWhole = editedUnwritten.length === 0 && takenBack.length === 0 && reset.size === 0;
  if (isBuiltOn && wouldBeWhole && isSameBranch) {
    const hasFinished = await replacement.finish();
    if (hasFinished) return { outcome: "finished" };
  }

  const left = await replacement.reverse({ except: reset });
  if (left.length === 0) return { outcome: "reversed" };
  const message = `A change to your files was interrupted, and has been reversed except in ${listed(left)}, which you have edited since. The earlier versions are in ${copies}.`;
  return { outcome: "mixed", message };
}

/**
 * The files that the user has had git put back, as with a stash or a reset. Writing either version to one of them would
 * bring back a part of what they threw away. A reset leaves no mark on a file that was written as `head` has it, so
 * once any touched file matches that commit, all that match it count.
 */
async function filesResetByUser(
  git: Git,
  files: ReplacedFile[],
  { head, touched, isUndo }: { head: string; touched: string[]; isUndo: boolean },
): Promise<Set<string>> {
  if (touched.length === 0) return new Set();
  const { tree } = await currentFiles(git, { evenIfIgnored: files.map(({ path }) => path) });
  const modified = new Set(await git.changedFiles(head, tree));
  if (touched.every((path) => modified.has(path))) return new Set();
  // An untracked file that an apply deleted matches the commit too, but it is the user's and must come back.
  const isDeletedByApply = ({ path, after }: ReplacedFile): boolean =>
    !isUndo && after.digest === NO_DIGEST && !touched.includes(path);
  return new Set(files.filter((file) => !modified.has(file.path) && !isDeletedByApply(file)).map(({ path }) => path));
}
