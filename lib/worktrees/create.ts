import { cp, mkdir, realpath, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import pLimit from "p-limit";
import pRetry from "p-retry";
import type { Confinement } from "../../protocol/sandbox.ts";
import type { Checkout, IgnoredFiles, Repository, SavedWork } from "../domain/checkout.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import { ensureTopLevel, linkFilterFiles } from "./connect.ts";
import { adminDirectory } from "./environment.ts";
import { runFileTask } from "./files/client.ts";
import { Git } from "./git.ts";
import { commandTime } from "./ignored-output.ts";
import type { Slot } from "./pool.ts";
import { type Preparation, populate } from "./populate.ts";
import { headBelow, resolveWork, SNAPSHOT_SUBJECT } from "./publish.ts";
import { removeWorktree } from "./remove.ts";
import { setUp } from "./set-up.ts";
import { slotPaths } from "./slot.ts";
import { commitCurrentFiles } from "./snapshot.ts";
import { usersStashes } from "./stashes.ts";

const SLUG_LIMIT = 32;

/** Serialises `git worktree add`, which reads other worktrees' half-written files. Checking out stays concurrent. */
const serially = pLimit(1);
/** For each repository, the snapshot being taken and the one that later launches share. */
const snapshots = new Map<string, { current: Promise<string>; next?: Promise<string> }>();

/** Names the worktree and its branch. `name` is only a hint for people: the run's ID makes the result unique. */
export function nameCheckout(name: string, runId: string, repository: Repository, storageDir: string): Checkout {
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
  checkout: Checkout,
  preparation: Preparation & { resume?: SavedWork; ignoredFiles?: IgnoredFiles },
): Promise<Checkout> {
  const { runId, storageDir, slot, resume, ignoredFiles, parentCheckout, sandbox, signal } = preparation;
  // The marker lets a later manager end these commands if Pi dies now.
  const git = new Git(checkout.root, { [RUN_MARKER]: runId }, signal);
  const base = resume?.base ?? (await sharedSnapshot(checkout.root, storageDir, preparation.parentSandbox));
  const head = resume?.head ?? parentCheckout?.head ?? (await headBelow(git, base));
  const start = resume ? await resolveWork(git, resume) : base;
  const paths = slotPaths(slot.path);
  const fill = async (): ReturnType<typeof populate> => {
    // A snapshot of the user's uncommitted files must never be on a branch. And a sandboxed agent could commit to one
    // only if it could write to all of the user's.
    const isDetached = head !== base || !!sandbox;
    // Git names its directory after the folder, so the worktree is registered in a folder with the branch's name.
    const draft = join(slot.path, checkout.branch);
    await register(git, draft, isDetached ? ["--detach"] : ["--no-track", "-B", checkout.branch], start, signal);
    if (isDetached && resume?.branch !== checkout.branch)
      await git.run(["update-ref", `refs/heads/${checkout.branch}`, head]);
    await moveIntoPlace(checkout, draft, slot);
    await checkOut(git, checkout);
    // Keep the timestamp: git compares it with the entries' times to detect an edit made in the same instant.
    await cp(join(adminDirectory(checkout), "index"), paths.index, { preserveTimestamps: true });
    return populate(git.inside(checkout), checkout, preparation);
  };
  // The last task may have left the files in any state. If they cannot be reset, they are made anew.
  const startOver = async (error: unknown): ReturnType<typeof populate> => {
    if (!slot.isReused || signal.aborted) throw error;
    await removeWorktree(checkout);
    await runFileTask("emptySlot", slot.path, signal);
    Object.assign(slot, { isReused: false, installed: undefined });
    return fill();
  };
  const populated = await fill().catch(startOver);
  const stashes = await usersStashes(checkout);
  const filled: Checkout = {
    ...checkout,
    base,
    head,
    includes: resume?.includes ?? [],
    stashes,
    redirects: populated.redirects,
    sandbox: await sandbox?.forGit(checkout),
  };
  const startedAt = Date.now();
  const ready = { ...filled, setUp: await setUp(git.inside(checkout), filled, populated, preparation) };
  if (ready.setUp) ready.commandTimes = [commandTime(startedAt)];
  if (ignoredFiles) await runFileTask("restoreIgnoredFiles", { ...ignoredFiles, root: checkout.path }, signal);
  return { ...ready, phase: "ready" };
}

/** Creates a worktree outside the pool, with only the files that git tracks. */
export async function createPlainWorktree(checkout: Checkout, commit: string): Promise<void> {
  const git = new Git(checkout.root);
  await register(git, checkout.path, ["--detach"], commit);
  await checkOut(git, checkout);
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

/** Returns HEAD, or a new commit on top of it if the parent has uncommitted work. */
export function snapshotOf(root: string, storageDir: string, sandbox?: Confinement): Promise<string> {
  const skip = `${relative(root, storageDir).replaceAll("\\", "/")}/`;
  return commitCurrentFiles(new Git(root).confinedTo(sandbox), SNAPSHOT_SUBJECT, { skip });
}

/** Another Pi may be registering or removing a worktree at this moment, so a failure is tried again. */
async function register(git: Git, path: string, flags: string[], start: string, signal?: AbortSignal): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const add = ["worktree", "add", "--quiet", "--no-checkout", ...flags, path, start];
  await serially(() => pRetry(() => git.run(add), { retries: 5, minTimeout: 20, randomize: true, signal }));
}

/**
 * Moves a worktree that has just been registered to its slot's path, with the slot's files. Git's own state is new apart
 * from the index, so no stash, reflog or unfinished operation carries over.
 */
async function moveIntoPlace(checkout: Checkout, draft: string, slot: Slot): Promise<void> {
  const { idle, index } = slotPaths(slot.path);
  await mkdir(dirname(checkout.path), { recursive: true });
  await rename(slot.isReused ? idle : draft, checkout.path);
  await rm(draft, { recursive: true, force: true });
  // The last task may have replaced this file with a link.
  await rm(join(checkout.path, ".git"));
  await writeFile(join(checkout.path, ".git"), `gitdir: ${adminDirectory(checkout)}\n`);
  await writeFile(join(adminDirectory(checkout), "gitdir"), `${join(await realpath(checkout.path), ".git")}\n`);
  if (slot.isReused) await cp(index, join(adminDirectory(checkout), "index"), { preserveTimestamps: true });
}

async function checkOut(git: Git, checkout: Checkout): Promise<void> {
  await Promise.all([linkFilterFiles(git, checkout), ensureTopLevel(checkout)]);
  await git.inside(checkout).run(["reset", "--hard", "--quiet"]);
}
