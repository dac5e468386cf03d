// The refs that a run has in the user's repository. No default refspec pushes those under `refs/subagents/`.

import type { Worktree } from "../domain/changes/worktree.ts";

type Named = Pick<Worktree, "branch">;

export function branchRef({ branch }: Named): string {
  return `refs/heads/${branch}`;
}

/** Holds the run's real history, private files included, and keeps it from garbage collection even if its branch goes. */
export function privateRef({ branch }: Named, suffix?: "applied" | "discarded" | "unsquashed"): string {
  return `refs/subagents/${branch}${suffix ? `.${suffix}` : ""}`;
}

/** Protects the commit that a run started from, until its work is saved. */
export function startRef(worktree: Named): string {
  return `${privateRef(worktree)}.start`;
}
