// Runs the build that a slot keeps for the tasks of a batch. See files/built.ts.

import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { isCompiledProject } from "../file-kinds.ts";
import { runFileTask } from "../ignored/client.ts";
import { rewind, snapshotFiles } from "../save/rewind.ts";
import type { Populated, Preparation } from "./populate.ts";

export interface FirstBuild {
  batch: string;
  /** Runs the command and ends its processes. Resolves to whether it ran to its end, even if it failed. */
  run(worktree: Worktree): Promise<boolean>;
}

/** Identifies the build that this worktree may start from. Undefined if it should have none. */
export async function buildKeyOf(git: Git, tracked: string[], preparation: Preparation): Promise<string | undefined> {
  const { firstBuild, setup } = preparation;
  // A set-up command may make different files for each run.
  if (!firstBuild || setup.command || !isCompiledProject(tracked)) return undefined;
  return JSON.stringify([firstBuild.batch, setup, await git.run(["rev-parse", "HEAD^{tree}"])]);
}

/** Builds the untouched worktree, unless its slot already has that build. */
export async function buildOnce(worktree: Worktree, populated: Populated, preparation: Preparation): Promise<void> {
  const { firstBuild, slot, signal } = preparation;
  const { missingBuild: key, tracked } = populated;
  if (!firstBuild || !key) return;
  const before = await snapshotFiles(worktree);
  const startedAt = Date.now();
  const isFinished = await firstBuild.run(worktree);
  await rewind(worktree, before);
  const input = { slot: slot.path, root: worktree.path, tracked, key, startedAt, isFinished };
  await runFileTask("saveBuild", input, signal);
  await populated.refresh();
}
