import { endCommands, type Trail } from "../processes/commands.ts";
import { hasWorktree, type RunRecord, withWarning } from "../shapes/record.ts";
import type { WorktreePool } from "../worktrees/pool.ts";

interface Surroundings {
  /** Absent when no command of the run can still be running, or none can be identified from here. */
  trail: Trail | undefined;
  folder: string;
  commit(record: RunRecord): Promise<void>;
  /** Present for the run's own manager. */
  worktrees?: WorktreePool;
}

/** The last step of every run, whether its owner takes it or a later manager. Returns the record without an owner. */
export async function cleanUp(ended: RunRecord, surroundings: Surroundings): Promise<RunRecord> {
  const { trail, folder, commit, worktrees } = surroundings;
  const survivors = trail && (await endCommands(trail));
  const record = withWarning(ended, survivors);
  // A command that is still running could change the files under the next run.
  const pool = worktrees && { worktrees, isReusable: !survivors };
  const finishWorktree = async (): Promise<RunRecord> =>
    (await import("../worktrees/finish.ts")).finishWorktree(record, folder, commit, pool);
  // Its code may have gone from under us in an update. The record then keeps the worktree for a later manager.
  const finished = hasWorktree(record) ? await finishWorktree().catch(() => record) : record;
  return { ...finished, owner: undefined, commands: undefined };
}

export function trailOf({ id, commands = [], owner }: RunRecord): Trail {
  return { runId: id, commands, since: owner?.start ?? 0 };
}
