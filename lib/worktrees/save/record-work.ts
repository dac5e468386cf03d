// Turns a commit in the user's repository into a run's saved work: its private ref, its branch and its patch. The commit
// comes from a worktree on this machine, or from a worker node.
//
// The private ref gets everything. The user may push the branch and share the patch, so those two get neither the user's
// private files nor a credential. Work that has a credential is held back: it has no branch, and its patch is masked.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Changes, ReadyWorktree, Worktree } from "../../domain/changes/worktree.ts";
import { MODES, sharedGit } from "../../git/git.ts";
import { writePatch } from "../../git/patch.ts";
import { mask } from "../../shared/text/secrets.ts";
import { maskFile } from "../guards/credentials.ts";
import { headBelow } from "../own-commits.ts";
import { branchRef, privateRef, startRef } from "../refs.ts";
import { screenWork } from "./screen.ts";

interface Work {
  commit: string;
  /** The paths in which it differs from the worktree's base. */
  files: string[];
  /** Refs that a run in a linked worktree made in the user's repository. They move to copies without private files. */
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

/** `folder` is the run's own, and gets the patch. */
export async function recordWork(given: ReadyWorktree, work: Work, folder: string): Promise<RecordedWork> {
  const { commit, files, otherRefs = [], foundElsewhere = [] } = work;
  const git = sharedGit(given);
  const worktree = { ...given, head: given.head ?? (await headBelow(git, given.base)) };
  const otherTips = otherRefs.map(([, tip]) => tip);
  const screened = await screenWork(git, worktree, { commit, files, otherTips });
  const { saved, branchCopies, committedIgnored, warnings, credentialIn: foundHere } = screened;
  for (const [ref, tip] of otherRefs) await git.run(["update-ref", ref, branchCopies?.get(tip) ?? tip, tip]);
  if (saved === worktree.base) return { worktree: { ...given, saved }, changes: undefined, warnings };

  const credentialIn = [...new Set([...foundHere, ...foundElsewhere])];
  const isHeldBack = credentialIn.length > 0;
  const published = branchCopies && !isHeldBack ? (branchCopies.get(saved) ?? saved) : undefined;
  await git.updateRefs([
    [privateRef(worktree), saved],
    [branchRef(worktree), isHeldBack ? undefined : (published ?? saved)],
    [startRef(worktree), undefined],
  ]);

  const editedIgnored = files.filter((path) => committedIgnored.has(path));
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
