// Chooses the commit that a worktree starts from.

import { relative } from "node:path";
import type { Confinement } from "../../../protocol/sandbox.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { Git, sharedGit } from "../../git/git.ts";
import { commitCurrentFiles } from "../../git/snapshot.ts";
import { headBelow, SNAPSHOT_SUBJECT } from "../own-commits.ts";
import { fetchBack } from "../save/fetch-back.ts";
import { resolveWork } from "../save/publish.ts";
import type { Preparation } from "./preparation.ts";

/** The user's repository has all three commits. */
export interface Start {
  /** The user's HEAD. */
  head: string;
  /** What the run's changes will be measured from: `head`, and any files that the parent had not committed. */
  base: string;
  /** What is checked out: `base`, and any earlier work that the run carries on from. */
  commit: string;
}

interface SnapshotInProgress {
  current: Promise<string>;
  /** Starts when `current` ends. The launches that arrive meanwhile share it. */
  next?: Promise<string>;
}

/** By the directory whose files they are of. */
const snapshots = new Map<string, SnapshotInProgress>();

/** `git` is in the parent's directory. */
export async function chooseStart(git: Git, worktree: Worktree, preparation: Preparation): Promise<Start> {
  const { resume, storageDir, parentWorktree, parentSandbox } = preparation;
  const base = resume ? resume.base : await sharedSnapshot(worktree.root, storageDir, parentSandbox);
  const knownHead = resume?.head ?? parentWorktree?.head;
  const head = knownHead ?? (await headBelow(git, base));
  if (!resume) return { head, base, commit: base };
  const commit = await resolveWork(sharedGit(worktree), resume);
  // A merge into a parent run's worktree makes its commits in that run's repository.
  await fetchBack(git.confinedTo(parentSandbox), [base, commit]);
  return { head, base, commit };
}

/** Returns HEAD, or a new commit on top of it if the parent has uncommitted work. The user's repository has that commit. */
export async function snapshotOf(root: string, storageDir: string, sandbox?: Confinement): Promise<string> {
  const skip = `${relative(root, storageDir).replaceAll("\\", "/")}/`;
  const git = new Git(root).confinedTo(sandbox);
  const commit = await commitCurrentFiles(git, SNAPSHOT_SUBJECT, { skip });
  await fetchBack(git, [commit]);
  return commit;
}

/** Concurrent launches share a snapshot, but never one begun before the launch, which could miss the latest edit. */
function sharedSnapshot(root: string, storageDir: string, sandbox?: Confinement): Promise<string> {
  const begin = (): Promise<string> => {
    const snapshot: SnapshotInProgress = { current: snapshotOf(root, storageDir, sandbox) };
    snapshots.set(root, snapshot);
    return snapshot.current.finally(() => {
      if (!snapshot.next) snapshots.delete(root);
    });
  };
  const inProgress = snapshots.get(root);
  if (!inProgress) return begin();
  // If the current one fails, its own launches report that.
  inProgress.next ??= inProgress.current.then(begin, begin);
  return inProgress.next;
}
