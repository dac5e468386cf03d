// A slot is the lasting part of a pooled worktree: a directory beside the worktrees, which one manager owns.

import { join } from "node:path";

export const SLOT_PREFIX = "pool-";

const ENTRIES = {
  /** The manager that owns the slot. It is written once, before any file is checked out. */
  owner: "owner.json",
  /**
   * The worktree's files while it is idle. A run has them at a path of its own, and this is then a link to that path. So
   * absolute paths in installed files, which go through this name, stay right from one run to the next.
   */
  tree: "tree",
  /** Git's index from the start of the last run, which tells a reset what has changed since. */
  index: "index",
  manifest: "copies.json",
  installed: "installed",
  /** A copy of the user's virtual environment, if that lies outside the checkout. */
  venv: "venv",
  /** Comes first on a run's PATH. */
  bin: "bin",
  /** Emptied for each run. */
  scratch: "scratch",
};

export function slotPaths(slot: string): Record<keyof typeof ENTRIES, string> {
  return Object.fromEntries(Object.entries(ENTRIES).map(([key, name]) => [key, join(slot, name)])) as typeof ENTRIES;
}
