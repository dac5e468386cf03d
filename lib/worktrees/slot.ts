// A slot is the lasting part of a pooled worktree: a directory beside the worktrees, which one manager owns.

import { join } from "node:path";

export const SLOT_PREFIX = "pool-";
/** Beside the slots, a folder for each worktree that is in use and belongs to no run. */
export const LEASE_PREFIX = "lease-";

const ENTRIES = {
  /** The manager that owns the slot. It is written once, before any file is checked out. */
  owner: "owner.json",
  /**
   * Holds the worktree's files while it is idle. During a run they move to the run's own path, and this is a link to
   * it. Absolute paths in installed files go through this name, so they stay valid from one run to the next.
   */
  tree: "tree",
  /** Git's index from the start of the last run, which tells a reset what has changed since. */
  index: "index",
  manifest: "copies.json",
  installed: "installed",
  /** A copy of the user's virtual environment, if that lies outside the checkout. */
  venv: "venv",
  /** A folder of links to programs, which is put ahead of the user's folders on a run's PATH. */
  bin: "bin",
  /** A folder for build output, which is emptied for each run. */
  scratch: "scratch",
};

export function slotPaths(slot: string): Record<keyof typeof ENTRIES, string> {
  return Object.fromEntries(Object.entries(ENTRIES).map(([key, name]) => [key, join(slot, name)])) as typeof ENTRIES;
}

/** Holds the lease with this ID, and the logs of its worktree's set-up. */
export function leaseFolder(storageDir: string, id: string): string {
  return join(storageDir, "worktrees", LEASE_PREFIX + id);
}
