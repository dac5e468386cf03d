// Tells a verify command what has changed, since `git diff HEAD` misses committed and merged work.

import { writeFile } from "node:fs/promises";
import { join, posix } from "node:path";
import type { Worktree } from "../domain/changes/worktree.ts";
import { encodePath } from "../git/file-names.ts";
import { MODES, sharedGit } from "../git/git.ts";
import { adminDirectory } from "../git/layout.ts";

export type ChangeVariables = Record<"PI_SUBAGENT_BASE" | "PI_SUBAGENT_CHANGED", string>;

/**
 * Lists the paths that `tree` adds to `base` or changes, relative to the worktree's `prefix`, and resolves to the
 * variables for a command that runs there. The file is outside the worktree, where a sandbox can read but not write.
 */
export async function writeChangedList(worktree: Worktree, base: string, tree: string): Promise<ChangeVariables> {
  const differences = await sharedGit(worktree).inside(worktree).differences(base, tree);
  const lines = differences
    .filter(({ after }) => after.mode !== MODES.absent)
    .map(({ path }) => `${asArgument(posix.relative(`/${worktree.prefix}`, `/${path}`))}\n`);
  const file = join(adminDirectory(worktree), `changed-${encodeURIComponent(worktree.prefix).slice(-200)}`);
  await writeFile(file, encodePath(lines.join("")));
  return { PI_SUBAGENT_BASE: base, PI_SUBAGENT_CHANGED: file };
}

/** A program would take a name that starts with a dash for an option. */
function asArgument(path: string): string {
  return path.startsWith("-") ? `./${path}` : path;
}
