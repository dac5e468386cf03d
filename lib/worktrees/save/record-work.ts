// Turns a commit into a run's saved work: its private ref, its branch and its patch.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Changes, Worktree } from "../../domain/changes/worktree.ts";
import { type Git, MODES, sharedGit } from "../../git/git.ts";
import { writePatch } from "../../git/patch.ts";
import { mask } from "../../shared/text/secrets.ts";
import { credentialsAdded, keyPrints, maskFile } from "../guards/credentials.ts";
import { committedIgnoredFiles } from "../ignored/users-ignored.ts";
import { headBelow, WORK_SUBJECT } from "../own-commits.ts";
import { privateRef, startRef } from "../refs.ts";
import { copyHistory } from "./publish.ts";

export interface Recorded {
  checkout: Worktree;
  changes: Changes | undefined;
  warnings: string[];
}

interface RecordOptions {
  /** Other refs of the run's, which move to the copies of their commits. */
  refs?: [ref: string, commit: string][];
  /** Where another machine found one of its own credentials in the work. */
  foundElsewhere?: string[];
}

interface Publication {
  saved: string;
  /** The copy of each commit that cannot be on a branch as it is. Absent if none needs one. */
  copies: Map<string, string> | undefined;
  credentialIn: string[];
}

type Based = Worktree & { base: string; head: string };

export async function recordWork(
  given: Worktree,
  commit: string,
  files: string[],
  folder: string,
  { refs = [], foundElsewhere = [] }: RecordOptions = {},
): Promise<Recorded> {
  const git = sharedGit(given);
  const base = given.base as string;
  const worktree = { ...given, base, head: given.head ?? (await headBelow(git, base)) };
  const ignored = await committedIgnoredFiles(git, worktree, commit);
  const changed = new Set(files);
  const cleaned = await withoutFiles(git, base, commit, new Set([...ignored].filter((path) => !changed.has(path))));
  const others = refs.map(([, tip]) => tip);
  let publication = await publicationOf(git, worktree, cleaned, others, ignored);
  const warnings: string[] = [];
  if (publication.credentialIn.length > 0) {
    // If only earlier commits have the credential, as after a continuation that removed it, the files can do without them.
    const squashed = await git.commit(`${cleaned}^{tree}`, [base], WORK_SUBJECT);
    const alone = await publicationOf(git, worktree, squashed, others, ignored);
    if (alone.credentialIn.length > 0) publication.credentialIn = alone.credentialIn;
    else {
      publication = alone;
      const ref = privateRef(worktree, "unsquashed");
      await git.updateRefs([[ref, cleaned]]);
      warnings.push(`Its commits were squashed, since one had a credential. The originals are at ${ref}.`);
    }
  }
  const { saved, copies } = publication;
  for (const [ref, tip] of refs) await git.run(["update-ref", ref, copies?.get(tip) ?? tip, tip]);
  if (saved === base) return { checkout: { ...given, saved }, changes: undefined, warnings };

  const credentialIn = [...new Set([...publication.credentialIn, ...foundElsewhere])];
  const isHeldBack = credentialIn.length > 0;
  const published = copies && !isHeldBack ? (copies.get(saved) ?? saved) : undefined;
  await git.updateRefs([
    [privateRef(worktree), saved],
    [`refs/heads/${worktree.branch}`, isHeldBack ? undefined : (published ?? saved)],
    [startRef(worktree), undefined],
  ]);
  const changes = {
    branch: worktree.branch,
    patch: join(folder, "changes.patch"),
    files: files.map((path) => (isHeldBack ? mask(path) : path).toWellFormed()),
    ...(isHeldBack && { credentialIn }),
  };
  const edited = files.filter((path) => ignored.has(path));
  const keptOffBranch = edited.length > 0 ? edited : undefined;
  // A key that only the other machine knows cannot be masked here.
  if (foundElsewhere.some((place) => !publication.credentialIn.includes(place)))
    await writeFile(changes.patch, "", { mode: 0o600 });
  else await writeChanges({ ...worktree, saved, keptOffBranch }, changes);
  return { checkout: { ...worktree, saved, published, keptOffBranch }, changes, warnings };
}

/** Writes the run's patch. Git compresses a binary file there, so a credential in one can only be left out with it. */
export async function writeChanges(worktree: Worktree, { patch, credentialIn }: Changes): Promise<void> {
  await writeFile(patch, "", { mode: 0o600 });
  const shown = await shownInPatch(worktree);
  await writePatch(sharedGit(worktree), {
    from: worktree.base ?? "",
    to: shown,
    file: patch,
    hasBinaries: !credentialIn,
  });
  await maskFile(patch);
}

/** The saved files, with a note in the place of each ignored file of the user's, which a patch would show whole. */
async function shownInPatch(worktree: Worktree): Promise<string> {
  const { saved = "", keptOffBranch } = worktree;
  if (!keptOffBranch) return saved;
  const git = sharedGit(worktree);
  const input = `This file is one of your ignored files, so the patch leaves it out. To read the subagent's version:\ngit show ${privateRef(worktree)}:PATH\n`;
  const after = { mode: MODES.file, object: await git.run(["hash-object", "-w", "--stdin"], { input }) };
  return git.treeWith(
    saved,
    keptOffBranch.map((path) => ({ path, after })),
  );
}

/** Rewrites the run's own history, since that goes on to a parent run, a continuation or a queue. */
async function withoutFiles(git: Git, base: string, commit: string, paths: Set<string>): Promise<string> {
  if (paths.size === 0) return commit;
  return (await copyHistory(git, [commit], base, base, paths)).get(commit) ?? commit;
}

async function publicationOf(
  git: Git,
  { base, head, keyPrints: stored }: Based,
  saved: string,
  otherTips: string[],
  ignored: Set<string>,
): Promise<Publication> {
  const needsCopies = head !== base || ignored.size > 0;
  const copies = needsCopies ? await copyHistory(git, [saved, ...otherTips], base, head, ignored) : undefined;
  if (saved === base) return { saved, copies, credentialIn: [] };
  const prints = keyPrints(stored);
  const copy = copies?.get(saved);
  const inWork = await credentialsAdded(git, base, saved, prints);
  // An uncommitted file that the run edited goes on the branch whole, with any key that the user had in it.
  const onBranch = copy ? await credentialsAdded(git, head, copy, prints) : [];
  return { saved, copies, credentialIn: [...inWork, ...onBranch] };
}
