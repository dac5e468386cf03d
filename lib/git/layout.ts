// Where a worktree's git state is. The agent owns `.git`, a repository that borrows the user's objects. Beside the
// worktree is our admin directory, with our notes and the only configuration that our own git commands read there.

import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import type { Root, Worktree } from "../domain/changes/worktree.ts";

/** What a worktree's repository was made from. */
const Origin = v.object({
  /** The `rootId` of runs and applies that start from this worktree. */
  id: v.string(),
  /** The user's checkout and git directory, even if the worktree was made from another run's. */
  root: v.string(),
  commonDir: v.string(),
  /** The commit that was checked out. The user's repository has it. */
  start: v.string(),
  lfsStore: v.string(),
  ignoresCase: v.boolean(),
});
export type Origin = v.InferOutput<typeof Origin>;

/** In the admin directory. */
export const ORIGIN_FILE = "origin.json";
export const FIRST_REFS_FILE = "first-refs";
/** In `.git`. It stands in for the user's global configuration. */
export const GLOBAL_CONFIG_FILE = "global-config";
/** In `.git`. The global configuration includes it for the user's repository. */
export const REFUSE_PUSHES_FILE = "refuse-pushes";

/** The directory with the worktree's HEAD and index. */
export function gitDirectory(worktree: Worktree): string {
  return isLinked(worktree) ? linkedDirectory(worktree) : join(worktree.path, ".git");
}

export function adminDirectory(worktree: Worktree): string {
  return isLinked(worktree) ? linkedDirectory(worktree) : adminDirectoryAt(worktree.path);
}

/** It follows from the path alone, so that any git command in a run's worktree can find it. */
export function adminDirectoryAt(worktree: string): string {
  return `${worktree}.subagent-git`;
}

/** Undefined unless the directory is the top of a worktree that has its own repository. */
export async function originOf(directory: string): Promise<Origin | undefined> {
  const file = join(adminDirectoryAt(directory), ORIGIN_FILE);
  return existsSync(file) ? v.parse(Origin, JSON.parse(await readFile(file, "utf8"))) : undefined;
}

/** Whether a checkout or a worktree has been removed. Another run's worktree may be at the same path by now. */
export async function isGone({ root, rootId }: Root): Promise<boolean> {
  return rootId === undefined ? !existsSync(root) : (await originOf(root))?.id !== rootId;
}

/** Whether this is a `git worktree` of the user's repository. Only the release that wrote store format 1 made those. */
export function isLinked(worktree: Worktree): boolean {
  return existsSync(linkedDirectory(worktree));
}

export function linkedDirectory({ commonDir, branch }: Worktree): string {
  return join(commonDir, "worktrees", branch);
}
