import { mkdir, readdir, readFile, rename, rm, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as v from "valibot";
import { Owner } from "../domain/owner.ts";
import { describeOwner, isDead, newOwner } from "../processes/owners.ts";
import { ignore, SubagentError } from "../shared/errors.ts";

const POLL_MS = 25;
const LOCK_TIMEOUT_MS = 120_000;

/**
 * Lets one process at a time change a repository's checkouts, whichever store it uses. The lock is a folder with a file
 * that names its owner. It is taken by renaming a new folder onto it, which fails unless it is empty or absent. A
 * waiting process removes the file only if its owner is dead or it cannot be read.
 */
export async function withRepositoryLock<T>(commonDir: string, work: () => Promise<T>): Promise<T> {
  const lock = join(commonDir, "subagent-apply");
  const self = newOwner();
  const draft = `${lock}.${self.token}`;
  try {
    await mkdir(draft);
    await writeFile(join(draft, self.token), JSON.stringify(self));
    await acquire(lock, draft);
    return await work();
  } finally {
    await Promise.all([draft, join(lock, self.token)].map((path) => rm(path, { recursive: true, force: true })));
    await rmdir(lock).catch(ignore);
  }
}

async function acquire(lock: string, draft: string): Promise<void> {
  let waiting = { token: "", since: performance.now() };
  while (!(await rename(draft, lock).then(() => true, ignore))) {
    const [token = ""] = (await readdir(lock).catch(ignore)) ?? [];
    const text = await readFile(join(lock, token), "utf8").catch(ignore);
    const { success, output: holder } = v.safeParse(v.pipe(v.string(), v.parseJson(), Owner), text);
    if (token && (!success || (await isDead(holder)))) await rm(join(lock, token), { force: true });
    // Windows will not rename onto a folder, even an empty one.
    await rmdir(lock).catch(() => sleep(POLL_MS));
    if (token !== waiting.token) waiting = { token, since: performance.now() };
    if (performance.now() - waiting.since > LOCK_TIMEOUT_MS) {
      const who = success ? describeOwner(holder) : "another process";
      throw new SubagentError(
        "WORKTREE_FAILED",
        `For two minutes, ${who} has been applying changes here. Wait for it, or if it has ended, delete ${lock}.`,
      );
    }
  }
}
