// Turns a commit in the user's repository into a run's saved work: its private ref, its branch and its patch. The commit
// comes from a worktree on this machine, or from a worker node.
//
// The private ref gets everything. The user may push the branch and share the patch, so those two get neither the user's
// private files nor a credential. Work that has a credential is held back: it has no branch, and its patch is masked.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Changes, ReadyWorktree, Worktree } from "../../domain/changes/worktree.ts";
import { type Git, MODES, sharedGit } from "../../git/git.ts";
import { writePatch } from "../../git/patch.ts";
import { mask } from "../../shared/text/secrets.ts";
import { credentialsAdded, keyPrints, maskFile } from "../guards/credentials.ts";
import { committedIgnoredFiles } from "../ignored/users-ignored.ts";
import { headBelow, WORK_SUBJECT } from "../own-commits.ts";
import { branchRef, privateRef, startRef } from "../refs.ts";
import { copyHistory } from "./publish.ts";

interface Work {
  commit: string;
  /** The paths in which it differs from the worktree's base. */
  files: string[];
  /** Other refs of the run's, which move to the published copies of their commits. */
  otherRefs?: [ref: string, commit: string][];
  /** Where another machine found one of its own credentials in the work. */
  foundElsewhere?: string[];
}

export interface RecordedWork {
  worktree: Worktree & { saved: string };
  /** Undefined if the run has changed and committed nothing. */
  changes: Changes | undefined;
  warnings: string[];
}

/** What decides how a run's commits are published. */
interface Publishing {
  git: Git;
  worktree: ReadyWorktree & { head: string };
  /** The user's ignored files that any of the run's commits adds. */
  ignored: Set<string>;
  otherTips: string[];
}

/** Commits that are prepared for a branch. No ref points to them yet. */
interface Publication {
  saved: string;
  /** The copy of each commit that cannot be on a branch as it is. Undefined if the user has no private files in them. */
  copies: Map<string, string> | undefined;
  credentialIn: string[];
  warnings: string[];
}

/** `folder` is the run's own, and gets the patch. */
export async function recordWork(given: ReadyWorktree, work: Work, folder: string): Promise<RecordedWork> {
  const { files, otherRefs = [], foundElsewhere = [] } = work;
  const git = sharedGit(given);
  const worktree = { ...given, head: given.head ?? (await headBelow(git, given.base)) };
  const ignored = await committedIgnoredFiles(git, worktree, work.commit);
  const publishing = { git, worktree, ignored, otherTips: otherRefs.map(([, tip]) => tip) };

  const commit = await withoutUneditedIgnoredFiles(publishing, work);
  const { saved, copies, warnings, credentialIn: foundHere } = await publishOrSquash(publishing, commit);
  for (const [ref, tip] of otherRefs) await git.run(["update-ref", ref, copies?.get(tip) ?? tip, tip]);
  if (saved === worktree.base) return { worktree: { ...given, saved }, changes: undefined, warnings };

  const credentialIn = [...new Set([...foundHere, ...foundElsewhere])];
  const isHeldBack = credentialIn.length > 0;
  const published = copies && !isHeldBack ? (copies.get(saved) ?? saved) : undefined;
  await git.updateRefs([
    [privateRef(worktree), saved],
    [branchRef(worktree), isHeldBack ? undefined : (published ?? saved)],
    [startRef(worktree), undefined],
  ]);

  const editedIgnored = files.filter((path) => ignored.has(path));
  const keptOffBranch = editedIgnored.length > 0 ? editedIgnored : undefined;
  const recorded = { ...worktree, saved, published, keptOffBranch };
  const changes: Changes = {
    branch: worktree.branch,
    patch: join(folder, "changes.patch"),
    files: files.map((path) => (isHeldBack ? mask(path) : path).toWellFormed()),
    ...(isHeldBack && { credentialIn }),
  };
  // A key that only the other machine knows cannot be masked here.
  const canBeMasked = foundElsewhere.every((place) => foundHere.includes(place));
  if (canBeMasked) await writeChanges(recorded, changes);
  else await createEmptyPatch(changes.patch);
  return { worktree: recorded, changes, warnings };
}

/** Writes the run's patch. Git compresses a binary file there, so a credential in one can only be left out with it. */
export async function writeChanges(worktree: Worktree, { patch, credentialIn }: Changes): Promise<void> {
  await createEmptyPatch(patch);
  const from = worktree.base ?? "";
  const to = await shownInPatch(worktree);
  await writePatch(sharedGit(worktree), { from, to, file: patch, hasBinaries: !credentialIn });
  await maskFile(patch);
}

/**
 * The agent may have committed its copies of the user's ignored files. Those that are not among its changes are taken
 * out of the private history too, since that goes on to a parent run, a continuation or a queue.
 */
async function withoutUneditedIgnoredFiles(publishing: Publishing, { commit, files }: Work): Promise<string> {
  const { git, worktree, ignored } = publishing;
  const changed = new Set(files);
  const leftOut = new Set([...ignored].filter((path) => !changed.has(path)));
  if (leftOut.size === 0) return commit;
  const copies = await copyHistory(git, { tips: [commit], base: worktree.base, head: worktree.base, leftOut });
  return copies.get(commit) ?? commit;
}

/** If only earlier commits have a credential, as after a continuation that removed it, one commit replaces them all. */
async function publishOrSquash(publishing: Publishing, commit: string): Promise<Publication> {
  const { git, worktree } = publishing;
  const whole = await publicationOf(publishing, commit);
  if (whole.credentialIn.length === 0) return whole;

  const squashed = await publicationOf(publishing, await git.commit(`${commit}^{tree}`, [worktree.base], WORK_SUBJECT));
  // The final files have it too, so squashing would not help. Those files are the places to report.
  if (squashed.credentialIn.length > 0) return { ...whole, credentialIn: squashed.credentialIn };

  const ref = privateRef(worktree, "unsquashed");
  await git.updateRefs([[ref, commit]]);
  const warning = `Its commits were squashed, since one had a credential. The originals are at ${ref}.`;
  return { ...squashed, warnings: [warning] };
}

async function publicationOf({ git, worktree, ignored, otherTips }: Publishing, saved: string): Promise<Publication> {
  const { base, head } = worktree;
  const hasPrivateFiles = head !== base || ignored.size > 0;
  const copies = hasPrivateFiles
    ? await copyHistory(git, { tips: [saved, ...otherTips], base, head, leftOut: ignored })
    : undefined;
  if (saved === base) return { saved, copies, credentialIn: [], warnings: [] };
  const prints = keyPrints(worktree.keyPrints);
  const inWork = await credentialsAdded(git, base, saved, prints);
  // An uncommitted file that the run edited goes on the branch whole, with any key that the user had in it.
  const copy = copies?.get(saved);
  const onBranch = copy ? await credentialsAdded(git, head, copy, prints) : [];
  return { saved, copies, credentialIn: [...inWork, ...onBranch], warnings: [] };
}

/** Only the user may read it. Git keeps that mode when it fills the file. */
function createEmptyPatch(file: string): Promise<void> {
  return writeFile(file, "", { mode: 0o600 });
}

/** The saved files, with a note in the place of each ignored file of the user's, which a patch would show whole. */
async function shownInPatch(worktree: Worktree): Promise<string> {
  const { saved = "", keptOffBranch } = worktree;
  if (!keptOffBranch) return saved;
  const git = sharedGit(worktree);
  const input = `This file is one of your ignored files, so the patch leaves it out. To read the subagent's version:\ngit show ${privateRef(worktree)}:PATH\n`;
  const note = { mode: MODES.file, object: await git.run(["hash-object", "-w", "--stdin"], { input }) };
  const notes = keptOffBranch.map((path) => ({ path, after: note }));
  return git.treeWith(saved, notes);
}
