// A slot is the lasting part of a pooled worktree: a directory that one manager owns. Its runs all work at one path,
// because installers and build tools record where they ran.

import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import type { Worktree } from "../domain/changes/worktree.ts";
import { unlessMissing } from "../shared/errors.ts";

export const SLOT_PREFIX = "pool-";
/** Beside the slots, a folder for each worktree that is in use and belongs to no run. */
export const LEASE_PREFIX = "lease-";

/** What the pool remembers of a slot between its runs. Making a worktree there updates it. */
export interface Slot {
  readonly path: string;
  /** Whether the slot holds the files of an earlier run. */
  isReused: boolean;
  /** Identifies the install command that has run there, with the lockfiles that it saw. */
  installed?: string;
  /** The `.gitattributes` files under which the slot's files were checked out. */
  attributes?: string;
}

const ENTRIES = {
  /** The manager that owns the slot. It is written once, before any file is checked out. */
  owner: "owner.json",
  /** The branch of the last run that was given the slot. */
  holder: "holder",
  /** Holds the worktree's files between runs, since a run's path must not exist after it. */
  idle: "idle",
  /** In a slot of format 1, a link to the run's worktree. Copied files name the worktree by this path. */
  formerLink: "tree",
  /** Git's index from the start of the last run, which tells a reset what has changed since. */
  index: "index",
  manifest: "copies.json",
  installed: "installed",
  /** The output of the build that each task of a batch starts from. */
  built: "built",
  /** A copy of the user's virtual environment, if that lies outside the checkout. */
  venv: "venv",
  /** The Python packages that pip and Poetry would otherwise install outside the worktree. */
  python: "python",
  /** A folder of links to programs, which is put ahead of the user's folders on a run's PATH. */
  bin: "bin",
  /** A folder for build output, which is reset for each run. */
  scratch: "scratch",
};

/** `tree` is the worktree. Its name is unique, since Docker Compose and others name a project after its folder. */
export function slotPaths(slot: string): Record<keyof typeof ENTRIES | "tree", string> {
  const entries = Object.fromEntries(Object.entries(ENTRIES).map(([key, name]) => [key, join(slot, name)]));
  const id = basename(slot).slice(SLOT_PREFIX.length, SLOT_PREFIX.length + 8);
  return { ...(entries as typeof ENTRIES), tree: join(slot, "work", `run-${id}`) };
}

export function inSlot(worktree: Worktree, slot: string): Worktree {
  return { ...worktree, slot, path: slotPaths(slot).tree };
}

/** Whether the worktree's path has passed to a later run. After a crash, a record may still name a path that it gave up. */
export async function hasPassedOn({ slot, branch }: Worktree): Promise<boolean> {
  if (!slot) return false;
  const holder = await readFile(slotPaths(slot).holder, "utf8").catch(unlessMissing);
  return !!holder && holder !== branch;
}

/** Holds the lease with this ID, and the logs of its worktree's set-up. */
export function leaseFolder(storageDir: string, id: string): string {
  return join(worktreesFolder(storageDir), LEASE_PREFIX + id);
}

/** Holds all the slots and leases. */
export function worktreesFolder(storageDir: string): string {
  return join(storageDir, "worktrees");
}
