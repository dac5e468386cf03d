// What the caller of `createWorktree` supplies.

import type { Confinement } from "../../../protocol/sandbox.ts";
import type { IgnoredFiles, SavedWork, Worktree } from "../../domain/changes/worktree.ts";
import type { Slot } from "../slot.ts";
import type { CommandContext } from "./set-up-command.ts";

export interface Preparation extends CommandContext {
  agentDir: string;
  storageDir: string;
  slot: Slot;
  /** Earlier work to start from, in place of the parent's present files. */
  resume?: SavedWork;
  /** What was kept from the run's last worktree, to be copied into this one. */
  ignoredFiles?: IgnoredFiles;
  /** Whether the files hold runs' changes that are being tested. */
  isMergedResult?: boolean;
  /** The parent run's worktree, if this run starts from it. */
  parentWorktree: Worktree | undefined;
  /** Confines the snapshot, if a sandboxed run wrote the files that this run starts from. */
  parentSandbox?: Confinement;
  /** Whether the run's tool calls go through a permission check. */
  hasPermissionChecks: boolean;
  sandbox?: { forUsersCommands(worktree: Worktree): Confinement; forGit(worktree: Worktree): Confinement };
  firstBuild?: FirstBuild;
}

/** The command that builds a batch's starting files. */
export interface FirstBuild {
  batch: string;
  /** Runs the command and ends its processes. Resolves to whether it ran to its end, even if it failed. */
  run(worktree: Worktree): Promise<boolean>;
}
