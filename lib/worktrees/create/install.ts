// Runs the user's install command, and keeps what it made in the slot for later runs that would get the same result.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { lstat } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { FATAL_EXIT_CODE } from "../../git/git.ts";
import { gitDirectory } from "../../git/layout.ts";
import { writePatch } from "../../git/patch.ts";
import { currentFiles } from "../../git/snapshot.ts";
import { unlessMissing } from "../../shared/errors.ts";
import { isLockfile } from "../file-kinds.ts";
import { runFileTask } from "../ignored/client.ts";
import type { WorktreeFiles } from "../ignored/listing.ts";
import type { Slot } from "../slot.ts";
import { slotPaths } from "../slot.ts";
import type { Preparation } from "./preparation.ts";
import { runUsersCommand } from "./set-up-command.ts";

interface FilesToInstallIn {
  /** The worktree's tree before the command. */
  tree: string;
  tracked: string[];
  /** From `checkEarlierInstall`. */
  installKey: string | undefined;
  /** Copies the installed files back, once they have been moved to the slot. */
  refresh(): Promise<unknown>;
}

/** Removes the slot's earlier install unless this run can use it. Resolves to the key of the one that this run needs. */
export async function checkEarlierInstall(
  git: Git,
  source: string,
  files: Pick<WorktreeFiles, "lockfiles" | "ignored">,
  preparation: Preparation,
): Promise<string | undefined> {
  const { slot, setup, signal } = preparation;
  const key = setup.install ? await keyOf(git, source, files, preparation) : undefined;
  if (!slot.installed) return key;
  if (slot.installed === key) {
    const isRestored = await applyInstalledEdits(git, slot);
    if (isRestored) return key;
  }
  await runFileTask("removePath", slotPaths(slot.path).installed, signal);
  slot.installed = undefined;
  return key;
}

/** Runs the command. If its result can be reused, it is kept in the slot, and `slot.installed` is set. */
export async function install(
  git: Git,
  worktree: Worktree,
  { tree: before, tracked, installKey, refresh }: FilesToInstallIn,
  preparation: Preparation,
): Promise<void> {
  const { slot, signal } = preparation;
  await runUsersCommand("install", worktree, preparation);

  // If the command initialised submodules, its result cannot be reused: their repositories are deleted with this run's
  // git directory.
  if (existsSync(join(gitDirectory(worktree), "modules"))) return;
  await runFileTask("saveInstalledFiles", { slot: slot.path, root: worktree.path, tracked }, signal);
  const { tree: after } = await currentFiles(git);
  if (after !== before) await writePatch(git, { from: before, to: after, file: installedEditsOf(slot) });
  await refresh();
  slot.installed = installKey;
}

/** The command may build the sources, so what it made from a subagent's code serves only that same code. */
async function keyOf(
  git: Git,
  source: string,
  { lockfiles, ignored }: Pick<WorktreeFiles, "lockfiles" | "ignored">,
  { setup, resume, isMergedResult }: Preparation,
): Promise<string> {
  const sources = resume?.saved || isMergedResult ? await git.run(["rev-parse", "HEAD^{tree}"]) : undefined;
  const changeTimes = await Promise.all(
    ignored.filter(isLockfile).map(async (path) => (await lstat(join(source, path)).catch(unlessMissing))?.ctimeMs),
  );
  return createHash("sha256")
    .update(JSON.stringify([setup.install, lockfiles, changeTimes, sources]))
    .digest("hex");
}

/** The file that holds what the install command did to tracked files. */
function installedEditsOf(slot: Slot): string {
  return join(slotPaths(slot.path).installed, "edits.patch");
}

/** Reapplies the install command's edits, which the reset undid. Resolves to false if they no longer apply. */
async function applyInstalledEdits(git: Git, slot: Slot): Promise<boolean> {
  if (!existsSync(installedEditsOf(slot))) return true;
  const { exitCode } = await git.attempt(["apply", "--whitespace=nowarn", installedEditsOf(slot)], {
    allowUpTo: FATAL_EXIT_CODE,
  });
  return exitCode === 0;
}
