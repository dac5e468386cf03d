// Runs the build that a slot keeps for the tasks of a batch. See ignored/built.ts.

import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { isCompiledProject } from "../file-kinds.ts";
import { runFileTask } from "../ignored/client.ts";
import { rewind, snapshotFiles } from "../save/rewind.ts";
import type { Preparation } from "./preparation.ts";

interface FilesToBuild {
  tracked: string[];
  /** The key of the build that the slot should have, if it lacks it. */
  missingBuild: string | undefined;
  /** Copies the output back, once it has been moved to the slot. */
  refresh(): Promise<unknown>;
}

/** Identifies the build that this worktree may start from. Undefined if it should have none. */
export async function buildKeyOf(git: Git, tracked: string[], preparation: Preparation): Promise<string | undefined> {
  const { firstBuild, setup } = preparation;
  // A set-up command may make different files for each run.
  if (!firstBuild || setup.command || !isCompiledProject(tracked)) return undefined;
  return JSON.stringify([firstBuild.batch, setup, await git.run(["rev-parse", "HEAD^{tree}"])]);
}

/** Builds the untouched worktree, unless its slot already has that build. */
export async function buildOnce(worktree: Worktree, files: FilesToBuild, preparation: Preparation): Promise<void> {
  const { firstBuild, slot, signal } = preparation;
  const { missingBuild: key, tracked } = files;
  if (!firstBuild || !key) return;
  const before = await snapshotFiles(worktree);
  const startedAt = Date.now();
  const isFinished = await firstBuild.run(worktree);
  await rewind(worktree, before);
  const input = { slot: slot.path, root: worktree.path, tracked, key, startedAt, isFinished };
  await runFileTask("saveBuild", input, signal);
  await files.refresh();
}
