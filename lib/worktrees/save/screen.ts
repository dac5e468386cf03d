// Screens a run's commits for what must not be on its branch: the user's private files, and credentials.

import type { ReadyWorktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { credentialsAdded, keyPrints } from "../guards/credentials.ts";
import { committedIgnoredFiles } from "../ignored/users-ignored.ts";
import { WORK_SUBJECT } from "../own-commits.ts";
import { privateRef } from "../refs.ts";
import { copyHistory } from "./publish.ts";

interface WorkToScreen {
  commit: string;
  /** The paths in which it differs from the worktree's base. */
  files: string[];
  /** Other commits that need a copy without the user's private files. */
  otherTips: string[];
}

interface Screening {
  git: Git;
  worktree: ReadyWorktree & { head: string };
  committedIgnored: Set<string>;
  otherTips: string[];
}

interface Screened {
  /** The commit for the private ref. It has the work's final files, though its history may have been rewritten. */
  saved: string;
  /** The copy of each commit that cannot be on a branch as it is. Undefined if the user has no private files in them. */
  branchCopies: Map<string, string> | undefined;
  /** The user's ignored files that any of the run's commits adds. */
  committedIgnored: Set<string>;
  credentialIn: string[];
  warnings: string[];
}

/** `git` is in the user's repository. The only ref that this writes is the one that keeps commits which it squashed. */
export async function screenWork(git: Git, worktree: Screening["worktree"], work: WorkToScreen): Promise<Screened> {
  const committedIgnored = await committedIgnoredFiles(git, worktree, work.commit);
  const screening = { git, worktree, committedIgnored, otherTips: work.otherTips };
  const commit = await withoutUneditedIgnoredFiles(screening, work);
  const whole = await copyAndSearch(screening, commit);
  return whole.credentialIn.length === 0 ? whole : squashIfThatHelps(screening, whole);
}

/**
 * The agent may have committed its copies of the user's ignored files. Those that are not among its changes are taken
 * out of the private history too, since that goes on to a parent run, a continuation or a queue.
 */
async function withoutUneditedIgnoredFiles(screening: Screening, { commit, files }: WorkToScreen): Promise<string> {
  const { git, worktree, committedIgnored } = screening;
  const { base } = worktree;
  const changed = new Set(files);
  const leftOut = new Set([...committedIgnored].filter((path) => !changed.has(path)));
  if (leftOut.size === 0) return commit;
  const copies = await copyHistory(git, { tips: [commit], base, onto: base, leftOut });
  return copies.get(commit) ?? commit;
}

/** Copies the commits for the branch, and searches both histories for credentials. */
async function copyAndSearch(screening: Screening, saved: string): Promise<Screened> {
  const { git, worktree, committedIgnored, otherTips } = screening;
  const { base, head } = worktree;
  const hasPrivateFiles = head !== base || committedIgnored.size > 0;
  const branchCopies = hasPrivateFiles
    ? await copyHistory(git, { tips: [saved, ...otherTips], base, onto: head, leftOut: committedIgnored })
    : undefined;
  const clean: Screened = { saved, branchCopies, committedIgnored, credentialIn: [], warnings: [] };
  if (saved === base) return clean;

  const prints = keyPrints(worktree.keyPrints);
  const inWork = await credentialsAdded(git, base, saved, prints);
  // An uncommitted file that the run edited goes on the branch whole, with any key that the user had in it.
  const copy = branchCopies?.get(saved);
  const onBranch = copy ? await credentialsAdded(git, head, copy, prints) : [];
  return { ...clean, credentialIn: [...inWork, ...onBranch] };
}

/** If only earlier commits have a credential, as after a continuation that removed it, one commit replaces them all. */
async function squashIfThatHelps(screening: Screening, whole: Screened): Promise<Screened> {
  const { git, worktree } = screening;
  const oneCommit = await git.commit(`${whole.saved}^{tree}`, [worktree.base], WORK_SUBJECT);
  const squashed = await copyAndSearch(screening, oneCommit);
  // The final files have it too, so they are the places to report.
  if (squashed.credentialIn.length > 0) return { ...whole, credentialIn: squashed.credentialIn };

  const ref = privateRef(worktree, "unsquashed");
  await git.updateRefs([[ref, whole.saved]]);
  const warning = `Its commits were squashed, since one had a credential. The originals are at ${ref}.`;
  return { ...squashed, warnings: [warning] };
}
