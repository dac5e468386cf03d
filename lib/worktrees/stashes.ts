// A run has its own stash through bin/git, but a command that bypasses that wrapper can still reach the user's.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Checkout } from "../domain/checkout.ts";
import { adminDirectory } from "./environment.ts";
import { Git, sharedGit } from "./git.ts";

export async function usersStashes(checkout: Checkout): Promise<string[]> {
  const entries = await sharedStashes(checkout);
  return entries.filter(({ subject }) => !/^(WIP on|On) subagent-/.test(subject)).map(({ commit }) => commit);
}

export async function runsStashes(checkout: Checkout): Promise<string[]> {
  const own = join(adminDirectory(checkout), "own-stash");
  const borrowed = { GIT_DIR: own, GIT_OBJECT_DIRECTORY: join(checkout.commonDir, "objects") };
  const apart = existsSync(own) ? await new Git(own, borrowed).confinedTo(checkout.sandbox).reflog("refs/stash") : [];
  const shared = (await sharedStashes(checkout)).filter(({ subject }) =>
    subject.replace(/^(WIP on|On) /, "").startsWith(`${checkout.branch}:`),
  );
  return [...apart, ...shared].map(({ commit }) => commit);
}

/** Warns of stashes that vanished during the run. The user may have dropped them, so they are not restored. */
export async function warnOfMissingStashes(checkout: Checkout): Promise<string[]> {
  if (!checkout.stashes?.length) return [];
  const now = await usersStashes(checkout);
  return checkout.stashes
    .filter((commit) => !now.includes(commit))
    .map((commit) => `A stash of yours went during the run. If you did not take it, run: git stash store ${commit}`);
}

/** Lists the repository's stashes. Git is started only if there is a stash log, or reftable, which has no such file. */
async function sharedStashes(checkout: Checkout): ReturnType<Git["reflog"]> {
  const mayHaveAny = ["logs/refs/stash", "reftable"].some((path) => existsSync(join(checkout.commonDir, path)));
  return mayHaveAny ? sharedGit(checkout).reflog("refs/stash") : [];
}
