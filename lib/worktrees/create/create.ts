import { cp, mkdir, rename } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import type { Confinement } from "../../../protocol/sandbox.ts";
import type { IgnoredFiles, Repository, Worktree } from "../../domain/changes/worktree.ts";
import { Git, sharedGit } from "../../git/git.ts";
import { gitDirectory } from "../../git/layout.ts";
import { commitCurrentFiles } from "../../git/snapshot.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import { runFileTask } from "../ignored/client.ts";
import { commandTime } from "../ignored/ignored-output.ts";
import { headBelow, SNAPSHOT_SUBJECT } from "../own-commits.ts";
import { removeWorktree } from "../remove.ts";
import { fetchBack } from "../save/fetch-back.ts";
import { resolveWork } from "../save/publish.ts";
import { slotPaths } from "../slot.ts";
import { buildOnce } from "./first-build.ts";
import { createRepository, hideCredentials } from "./own-repository.ts";
import { type Preparation, populate } from "./populate.ts";
import { setUp } from "./set-up.ts";

const SLUG_LIMIT = 32;

/** For each repository, the snapshot being taken and the one that later launches share. */
const snapshots = new Map<string, { current: Promise<string>; next?: Promise<string> }>();

/** Names the worktree and its branch. `name` is only a hint for people: the run's ID makes the result unique. */
export function nameWorktree(name: string, runId: string, repository: Repository, storageDir: string): Worktree {
  const words = name
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .match(/[a-z0-9]+/g) ?? ["work"];
  // The name has no slash, because an existing branch called "subagent" would block every "subagent/..." branch.
  const branch = ["subagent", words.join("-").slice(0, SLUG_LIMIT), runId.slice(0, 13)].join("-");
  return { ...repository, branch, path: join(storageDir, "worktrees", branch), phase: "creating" };
}

/** Makes a worktree that is ready to test, from the files in its slot if there are any. */
export async function createWorktree(
  worktree: Worktree,
  preparation: Preparation & { ignoredFiles?: IgnoredFiles },
): Promise<Worktree> {
  const { runId, storageDir, slot, resume, ignoredFiles, parentWorktree, sandbox, signal } = preparation;
  // The marker lets a later manager end these commands if Pi dies now.
  const git = new Git(worktree.root, { env: { [RUN_MARKER]: runId }, signal });
  const base = resume?.base ?? (await sharedSnapshot(worktree.root, storageDir, preparation.parentSandbox));
  const head = resume?.head ?? parentWorktree?.head ?? (await headBelow(git, base));
  const start = resume ? await resolveWork(sharedGit(worktree), resume) : base;
  // A merge into a parent run's worktree makes its commits in that run's repository.
  if (resume) await fetchBack(git.confinedTo(preparation.parentSandbox), [base, start]);
  const paths = slotPaths(slot.path);
  const fill = async (): ReturnType<typeof populate> => {
    await mkdir(dirname(worktree.path), { recursive: true });
    if (slot.isReused) await rename(paths.idle, worktree.path);
    const index = slot.isReused ? paths.index : undefined;
    await createRepository(git, worktree, { commit: start, isPrivate: head !== base, index });
    const populated = await populate(git.inside(worktree), worktree, preparation);
    // Keep the timestamp: git compares it with the entries' times to detect an edit made in the same instant.
    await cp(join(gitDirectory(worktree), "index"), paths.index, { preserveTimestamps: true });
    return populated;
  };
  // The last task may have left the files in any state. If they cannot be reset, they are made anew.
  const startOver = async (error: unknown): ReturnType<typeof populate> => {
    if (!slot.isReused || signal.aborted) throw error;
    await removeWorktree(worktree);
    await runFileTask("emptySlot", slot.path, signal);
    Object.assign(slot, { isReused: false, installed: undefined });
    return fill();
  };
  const populated = await fill().catch(startOver);
  const filled: Worktree = {
    ...worktree,
    base,
    head,
    includes: resume?.includes ?? [],
    installedLockfiles: resume?.installedLockfiles,
    redirects: populated.redirects,
    sandbox: sandbox?.forGit(worktree),
  };
  await hideCredentials(filled);
  const startedAt = Date.now();
  const ready = { ...filled, ...(await setUp(git.inside(worktree), filled, populated, preparation)) };
  // Saving needs this tree, even if the agent prunes its repository.
  if (ready.setUp && ready.setUp.after !== ready.setUp.before) await fetchBack(git.inside(filled), [ready.setUp.after]);
  await buildOnce(ready, populated, preparation);
  if (ready.setUp) ready.commandTimes = [commandTime(startedAt)];
  if (ignoredFiles)
    await runFileTask("restoreIgnoredFiles", { ...ignoredFiles, root: worktree.path, slot: slot.path }, signal);
  return { ...ready, phase: "ready" };
}

/** Creates a worktree outside the pool, with only the files that git tracks. */
export async function createPlainWorktree(worktree: Worktree, commit: string): Promise<void> {
  await createRepository(new Git(worktree.root), worktree, { commit, isPrivate: true });
}

/** Concurrent launches share a snapshot, but never one begun before the launch, which could miss the latest edit. */
function sharedSnapshot(root: string, storageDir: string, sandbox?: Confinement): Promise<string> {
  const start = (): Promise<string> => {
    const entry: { current: Promise<string>; next?: Promise<string> } = {
      current: snapshotOf(root, storageDir, sandbox),
    };
    snapshots.set(root, entry);
    return entry.current.finally(() => {
      if (!entry.next) snapshots.delete(root);
    });
  };
  const busy = snapshots.get(root);
  if (!busy) return start();
  busy.next ??= busy.current.then(start, start);
  return busy.next;
}

/** Returns HEAD, or a new commit on top of it if the parent has uncommitted work. The user's repository has that commit. */
export async function snapshotOf(root: string, storageDir: string, sandbox?: Confinement): Promise<string> {
  const skip = `${relative(root, storageDir).replaceAll("\\", "/")}/`;
  const git = new Git(root).confinedTo(sandbox);
  const commit = await commitCurrentFiles(git, SNAPSHOT_SUBJECT, { skip });
  await fetchBack(git, [commit]);
  return commit;
}
