import { hasWorktree, type RunRecord, withWarning } from "../../domain/record.ts";
import { ignore } from "../../shared/errors.ts";
import { endCommands, type RunCommands } from "../../system/processes/commands.ts";
import type { WorktreePool } from "../../worktrees/pool.ts";

interface CleanUpContext {
  /** Absent when no command of the run can still be running, or none can be identified from here. */
  runCommands: RunCommands | undefined;
  folder: string;
  commit(record: RunRecord): Promise<void>;
  /** Present when the run's own manager is cleaning up. */
  worktrees?: WorktreePool;
}

/** Ends a run's commands and finishes its worktree, in its owner or a later manager. Returns the record unowned. */
export async function cleanUp(ended: RunRecord, context: CleanUpContext): Promise<RunRecord> {
  const { runCommands, folder, commit, worktrees } = context;
  const survivors = runCommands && (await endCommands(runCommands));
  const sandboxes = ended.sandbox && (await import("./clean-up-sandbox.ts").catch(ignore));
  const warned = withWarning(ended, survivors);
  const record = sandboxes ? await sandboxes.cleanUpSandbox(warned) : warned;
  // A command that is still running could change the files under the next run.
  const pool = worktrees && { worktrees, isReusable: !survivors };
  const finishWorktree = async (): Promise<RunRecord> =>
    (await import("../../worktrees/save/finish.ts")).finishWorktree(record, folder, commit, pool);
  // The import can fail if an update removed the module. The record then keeps the worktree for a later manager.
  const finished = hasWorktree(record) ? await finishWorktree().catch(() => record) : record;
  return { ...finished, owner: undefined, commands: undefined };
}

export function commandsOf({ id, commands = [], owner }: RunRecord): RunCommands {
  return { runId: id, commands, since: owner?.start ?? 0 };
}
