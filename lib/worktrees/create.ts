import { mkdir } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import pLimit from "p-limit";
import pRetry from "p-retry";
import { RUN_MARKER } from "../../protocol/process-id.ts";
import type { Checkout, Repository, SavedWork } from "../shapes/checkout.ts";
import type { WorktreeSetup } from "../shapes/options.ts";
import { linkFilterFiles, proveTopLevel } from "./connect.ts";
import { Git } from "./git.ts";
import { runSetup } from "./set-up.ts";
import { workingTree } from "./snapshot.ts";
import { usersStashes } from "./stashes.ts";

const SLUG_LIMIT = 32;

export interface Creation {
  runId: string;
  storageDir: string;
  setup: WorktreeSetup | undefined;
  resume?: SavedWork;
  signal: AbortSignal;
}

/** One registration at a time, since each reads the others' half-written files. The slow checkouts run together. */
const inTurn = pLimit(1);
/** For each repository, the snapshot being taken and the one that later launches share. */
const snapshots = new Map<string, { current: Promise<string>; next?: Promise<string> }>();

/** Names the worktree. The name is only a hint for people: the run's ID is what keeps it apart. */
export function nameCheckout(name: string, runId: string, repository: Repository, storageDir: string): Checkout {
  const words = name
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .match(/[a-z0-9]+/g) ?? ["work"];
  // No slash, or a branch called "subagent" would block them all.
  const branch = ["subagent", words.join("-").slice(0, SLUG_LIMIT), runId.slice(0, 13)].join("-");
  return { ...repository, branch, path: join(storageDir, "worktrees", branch), phase: "creating" };
}

export async function createWorktree(
  checkout: Checkout,
  { runId, storageDir, setup, resume, signal }: Creation,
): Promise<Checkout> {
  // The marker lets a later manager end these commands if Pi dies now.
  const git = new Git(checkout.root, { [RUN_MARKER]: runId }, signal);
  const base = resume?.base ?? (await sharedSnapshot(checkout.root, storageDir));
  await mkdir(dirname(checkout.path), { recursive: true, mode: 0o700 });
  const start = resume && ((await git.resolve(`refs/heads/${resume.branch}`)) ?? resume.saved);
  await inTurn(register, git, checkout, start ?? base, signal);
  const [stashes] = await Promise.all([
    usersStashes(checkout),
    linkFilterFiles(git, checkout),
    proveTopLevel(checkout),
  ]);
  await git.inside(checkout).run(["reset", "--hard", "--quiet"]);
  await mkdir(join(checkout.path, checkout.prefix), { recursive: true });
  const setUp = setup && (await runSetup(git, checkout, setup, { runId, folder: join(storageDir, runId), signal }));
  return { ...checkout, base, stashes, setUp, phase: "ready" };
}

/** A launch never takes a snapshot that began before it, which could lack the parent's last edit. */
function sharedSnapshot(root: string, storageDir: string): Promise<string> {
  const start = (): Promise<string> => {
    const entry: { current: Promise<string>; next?: Promise<string> } = { current: snapshotOf(root, storageDir) };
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

/** HEAD, or a commit on top of it with the parent's uncommitted work. */
export async function snapshotOf(root: string, storageDir: string): Promise<string> {
  const git = new Git(root);
  const [tree, answer] = await Promise.all([
    workingTree(git, { skip: `${relative(root, storageDir).replaceAll("\\", "/")}/` }),
    git.run(["rev-parse", "HEAD", "HEAD^{tree}"]),
  ]);
  const [head = "", headTree] = answer.split("\n");
  return tree === headTree ? head : git.commit(tree, [head], "Uncommitted work when the subagent started");
}

/** Another Pi may be registering or removing a worktree at this moment, so a failure is tried again. */
async function register(git: Git, { branch, path }: Checkout, start: string, signal: AbortSignal): Promise<void> {
  const add = ["worktree", "add", "--quiet", "--no-checkout", "--no-track", "-B", branch, path, start];
  await pRetry(() => git.run(add), { retries: 5, minTimeout: 20, randomize: true, signal });
}
