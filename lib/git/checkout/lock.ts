import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, rmdir, stat, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";
import * as v from "valibot";
import type { Repository } from "../../domain/changes/worktree.ts";
import { Owner } from "../../domain/owner.ts";
import { poll } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { describeOwner, isDead, newOwner } from "../../system/processes/owners.ts";
import { Git } from "../git.ts";

const POLL_MS = 25;
const HEARTBEAT_MS = 10_000;
const LONGEST_SILENCE_MS = 120_000;

const StoredOwner = v.pipe(v.string(), v.parseJson(), Owner);

/** Queues this process's calls in order, by lock. The lock alone would be safe, but is unfair and needs polling. */
const queues = new Map<string, LimitFunction>();

type Checkout = Pick<Repository, "root" | "commonDir">;

interface Waiting {
  signal?: AbortSignal;
  /** Called once, if the lock is not free. */
  onWait?(): void;
}

/** The file in a lock, as a waiting process finds it. */
type Holder = { file: string; touchedAt: number | undefined } & (
  | { kind: "named"; owner: Owner }
  /** The file is whole before it enters the lock, so only something like a power cut leaves it naming nobody. */
  | { kind: "damaged" }
  /** This proves nothing about its owner. It may be another user's, or this process may have too many files open. */
  | { kind: "unreadable" }
);

/**
 * Lets one process at a time change a checkout, whichever store it uses. The lock is a folder in the checkout's git
 * directory, with a file that names its owner. It is taken by renaming a new folder onto it, which fails unless it is
 * empty or absent. A waiting process removes the file only if its owner is dead or it is damaged.
 */
export async function withCheckoutLock<T>(checkout: Checkout, waiting: Waiting, work: () => Promise<T>): Promise<T> {
  const gitDir = await gitDirectoryOf(checkout);
  if (!existsSync(gitDir)) return work();
  const lock = join(gitDir, "subagent-apply");
  const inTurn = queues.get(lock) ?? pLimit(1);
  queues.set(lock, inTurn);
  return inTurn(async () => {
    const self = newOwner();
    const draft = `${lock}.${self.token}`;
    const held = join(lock, self.token);
    // Tests and repairs may take hours, so the owner shows that it is still at work. Until then it has no file to touch.
    const stopHeartbeat = poll(HEARTBEAT_MS, () => utimes(held, new Date(), new Date()).catch(ignore));
    try {
      await mkdir(draft);
      await writeFile(join(draft, self.token), JSON.stringify(self));
      await acquire(lock, draft, waiting);
      return await work();
    } finally {
      stopHeartbeat();
      await Promise.all([draft, held].map((path) => rm(path, { recursive: true, force: true })));
      // This fails if another process has the lock by now. An empty folder that stays holds nobody up.
      await rmdir(lock).catch(ignore);
    }
  });
}

/** A checkout that has been deleted, or whose link to its repository is broken, still has runs to discard. */
async function gitDirectoryOf({ root, commonDir }: Checkout): Promise<string> {
  if (!existsSync(join(root, ".git"))) return commonDir;
  return new Git(root).run(["rev-parse", "--absolute-git-dir"]).catch(() => commonDir);
}

async function acquire(lock: string, draft: string, { signal, onWait }: Waiting): Promise<void> {
  let lastSign: { text: string; seenAt: number } | undefined;
  while (!(await tryToTake(lock, draft))) {
    const holder = await holderOf(lock);
    if (holder && (await isAbandoned(holder))) await rm(holder.file, { force: true });
    // Windows will not rename onto a folder, even an empty one. Removing it fails while the lock is held.
    await rmdir(lock).catch(() => sleep(POLL_MS));
    signal?.throwIfAborted();
    if (!lastSign) onWait?.();

    const signOfLife = `${holder?.file} ${holder?.touchedAt}`;
    if (signOfLife !== lastSign?.text) lastSign = { text: signOfLife, seenAt: performance.now() };
    if (performance.now() - lastSign.seenAt > LONGEST_SILENCE_MS) {
      const who = holder?.kind === "named" ? describeOwner(holder.owner) : "another process";
      throw new SubagentError(
        "WORKTREE_FAILED",
        `${who} is applying changes here, and has shown no sign of life for two minutes. Wait for it, or if it has ended, delete ${lock}.`,
      );
    }
  }
}

async function tryToTake(lock: string, draft: string): Promise<boolean> {
  try {
    await rename(draft, lock);
    return true;
  } catch {
    // The lock is held. Each system has its own code for that.
    return false;
  }
}

/** Any of these reads may fail, since the holder can let go at any time. The caller's next try shows what is true. */
async function holderOf(lock: string): Promise<Holder | undefined> {
  const [token] = (await readdir(lock).catch(ignore)) ?? [];
  if (!token) return undefined;
  const file = join(lock, token);
  const touchedAt = (await stat(file).catch(ignore))?.mtimeMs;
  const text = await readFile(file, "utf8").catch(ignore);
  if (text === undefined) return { kind: "unreadable", file, touchedAt };
  const { success, output: owner } = v.safeParse(StoredOwner, text);
  return success ? { kind: "named", owner, file, touchedAt } : { kind: "damaged", file, touchedAt };
}

async function isAbandoned(holder: Holder): Promise<boolean> {
  return holder.kind === "named" ? isDead(holder.owner) : holder.kind === "damaged";
}
