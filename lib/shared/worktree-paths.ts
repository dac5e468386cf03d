// Runs take turns at a pooled worktree's path, so a path from an earlier part of a conversation may now be another run's.

import { join } from "node:path";

/** Matches the end of a worktree's root: a pooled one, or one that is named after its branch. */
const ROOT = /[\\/]worktrees[\\/](?:pool-[\w-]+[\\/]work[\\/]run-[\w-]+|subagent-[\w-]+)/g;

/** The roots of the worktrees other than `own` that a text names, among those in the same storage directory. */
export function otherWorktreesIn(text: string, own: string): string[] {
  const storageDir = own.slice(0, [...own.matchAll(ROOT)].at(-1)?.index);
  return [...text.matchAll(ROOT)]
    .filter(({ index }) => text.endsWith(storageDir, index))
    .map(([end]) => storageDir + end)
    .filter((root) => root !== own);
}

/** Maps a path in another worktree to the same path in `own`. Undefined for any other path. */
export function fromOtherWorktree(path: string, own: string): string | undefined {
  const root = otherWorktreesIn(path, own).find((other) => path.startsWith(other));
  return root && join(own, path.slice(root.length));
}
