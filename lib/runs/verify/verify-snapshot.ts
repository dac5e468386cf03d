// What a verify command writes is not the run's work. So the worktree is snapshotted before the command, and rewound
// after it. That is done only in a run's own worktree: anywhere else, someone else may be editing files.

import type { FileSnapshot, Worktree } from "../../domain/changes/worktree.ts";
import { verifyWritesWarning } from "../../domain/verify-command.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { Run } from "../run.ts";

export async function takeSnapshot(run: Run, store: RunStore): Promise<FileSnapshot | undefined> {
  const worktree = run.record.checkout;
  if (!worktree) return undefined;
  const { snapshotFiles } = await import("../../worktrees/save/rewind.ts");
  const beforeVerify = await snapshotFiles(worktree).catch((error) => warn(run, error));
  await save(run, store, { ...worktree, beforeVerify });
  return beforeVerify;
}

export async function restoreSnapshot(run: Run, store: RunStore): Promise<void> {
  const worktree = run.record.checkout;
  if (!worktree?.beforeVerify) return;
  const { rewind } = await import("../../worktrees/save/rewind.ts");
  await rewind(worktree, worktree.beforeVerify).catch((error) => warn(run, error));
  await save(run, store, { ...worktree, beforeVerify: undefined });
}

/** Await this before any file changes: crash recovery undoes everything after the stored snapshot. */
async function save(run: Run, store: RunStore, worktree: Worktree): Promise<void> {
  run.setWorktree(worktree);
  if (!run.ending.isDecided) await store.save({ record: run.record });
}

function warn(run: Run, error: unknown): undefined {
  run.warn(verifyWritesWarning(error));
}
