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
const LOCK_TIMEOUT_MS = 120_000;

const HEARTBEAT_MS = 10_000;

/** Queues this process's calls in order, by lock. The lock alone would be safe, but is unfair and needs polling. */
const queues = new Map<string, LimitFunction>();

interface Waiting {
  signal?: AbortSignal;
  onWait?(): void;
}

/**
 * Lets one process at a time change a checkout, whichever store it uses. The lock is a folder in the checkout's git
 * directory, with a file that names its owner. It is taken by renaming a new folder onto it, which fails unless it is
 * empty or absent. A waiting process removes the file only if its owner is dead or it cannot be read.
 */
export async function withCheckoutLock<T>(
  { root, commonDir }: Pick<Repository, "root" | "commonDir">,
  waiting: Waiting,
  work: () => Promise<T>,
): Promise<T> {
  // The runs of a checkout that has been deleted can still be discarded.
  const isCheckout = existsSync(join(root, ".git"));
  const gitDir = isCheckout
    ? await new Git(root).run(["rev-parse", "--absolute-git-dir"]).catch(() => commonDir)
    : commonDir;
  if (!existsSync(gitDir)) return work();
  const lock = join(gitDir, "subagent-apply");
  const inTurn = queues.get(lock) ?? pLimit(1);
  queues.set(lock, inTurn);
  return inTurn(async () => {
    const self = newOwner();
    const draft = `${lock}.${self.token}`;
    const held = join(lock, self.token);
    // Tests and repairs may take hours, so the owner shows that it is still at work.
    const stopHeartbeat = poll(HEARTBEAT_MS, () => utimes(held, new Date(), new Date()).catch(ignore));
    try {
      await mkdir(draft);
      await writeFile(join(draft, self.token), JSON.stringify(self));
      await acquire(lock, draft, waiting);
      return await work();
    } finally {
      stopHeartbeat();
      await Promise.all([draft, held].map((path) => rm(path, { recursive: true, force: true })));
      await rmdir(lock).catch(ignore);
    }
  });
}

async function acquire(lock: string, draft: string, { signal, onWait }: Waiting): Promise<void> {
  let waiting = { sign: "", since: performance.now() };
  while (!(await rename(draft, lock).then(() => true, ignore))) {
    const [token = ""] = (await readdir(lock).catch(ignore)) ?? [];
    const text = await readFile(join(lock, token), "utf8").catch(ignore);
    const { success, output: holder } = v.safeParse(v.pipe(v.string(), v.parseJson(), Owner), text);
    if (token && (!success || (await isDead(holder)))) await rm(join(lock, token), { force: true });
    // Windows will not rename onto a folder, even an empty one.
    await rmdir(lock).catch(() => sleep(POLL_MS));
    signal?.throwIfAborted();
    const sign = `${token} ${(await stat(join(lock, token)).catch(ignore))?.mtimeMs}`;
    if (!waiting.sign) onWait?.();
    if (sign !== waiting.sign) waiting = { sign, since: performance.now() };
    if (performance.now() - waiting.since > LOCK_TIMEOUT_MS) {
      const who = success ? describeOwner(holder) : "another process";
      throw new SubagentError(
        "WORKTREE_FAILED",
        `${who} is applying changes here, and has shown no sign of life for two minutes. Wait for it, or if it has ended, delete ${lock}.`,
      );
    }
  }
}
