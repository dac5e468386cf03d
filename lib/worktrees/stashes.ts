// Stashes: the run's own, which bin/git keeps apart, and the user's, which a command that avoids it can still reach.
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
  const apart = existsSync(own) ? await new Git(own, borrowed).reflog("refs/stash") : [];
  const shared = (await sharedStashes(checkout)).filter(({ subject }) =>
    subject.replace(/^(WIP on|On) /, "").startsWith(`${checkout.branch}:`),
  );
  return [...apart, ...shared].map(({ commit }) => commit);
}

/** Nothing tells whether the user took one or the run did, so this only says how to get it back. */
export async function warnOfMissingStashes(checkout: Checkout): Promise<string[]> {
  if (!checkout.stashes?.length) return [];
  const now = await usersStashes(checkout);
  return checkout.stashes
    .filter((commit) => !now.includes(commit))
    .map((commit) => `A stash of yours went during the run. If you did not take it, run: git stash store ${commit}`);
}

/** Most repositories have none, which shows without a command. Reftable keeps its logs in another place. */
async function sharedStashes(checkout: Checkout): ReturnType<Git["reflog"]> {
  const mayHaveAny = ["logs/refs/stash", "reftable"].some((path) => existsSync(join(checkout.commonDir, path)));
  return mayHaveAny ? sharedGit(checkout).reflog("refs/stash") : [];
}
