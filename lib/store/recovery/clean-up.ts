// Most runs have neither a sandbox nor a worktree, so the code for those is imported when it is needed. The import fails
// if an update has removed the module since this process started.

import { hasWorktree, type RunRecord, withWarning } from "../../domain/record.ts";
import { messageOf } from "../../shared/errors.ts";
import { endCommands, type RunCommands } from "../../system/processes/commands.ts";
import type { WorktreePool } from "../../worktrees/pool.ts";

interface CleanUpContext {
  /** Absent when no command of the run can still be running, or none can be identified from here. */
  runCommands: RunCommands | undefined;
  /** The run's folder. */
  folder: string;
  /** Stores the record durably. */
  storeRecord(record: RunRecord): Promise<void>;
  /** Present when the run's own manager is cleaning up. */
  pool?: WorktreePool;
}

/** Ends a run's commands and finishes its worktree, in its owner or a later manager. Returns the record unowned. */
export async function cleanUp(ended: RunRecord, context: CleanUpContext): Promise<RunRecord> {
  const { runCommands } = context;
  const survivors = runCommands && (await endCommands(runCommands));
  let record = withWarning(ended, survivors);
  if (record.sandbox) record = await withSandboxCleanedUp(record);
  // A command that is still running could change the worktree's files while the next run uses them.
  const isReusable = !survivors;
  if (hasWorktree(record)) record = await withWorktreeFinished(record, context, { isReusable });
  return { ...record, owner: undefined, commands: undefined };
}

export function commandsOf({ id, commands = [], owner }: RunRecord): RunCommands {
  return { runId: id, commands, since: owner?.start ?? 0 };
}

async function withSandboxCleanedUp(record: RunRecord): Promise<RunRecord> {
  try {
    const { cleanUpSandbox } = await import("./clean-up-sandbox.ts");
    return await cleanUpSandbox(record);
  } catch (error) {
    return withWarning(record, `The git settings that the run may have left were not checked: ${messageOf(error)}.`);
  }
}

async function withWorktreeFinished(
  record: RunRecord,
  { folder, storeRecord, pool }: CleanUpContext,
  { isReusable }: { isReusable: boolean },
): Promise<RunRecord> {
  try {
    const { finishWorktree } = await import("../../worktrees/save/finish.ts");
    return await finishWorktree(record, folder, storeRecord, pool && { pool, isReusable });
  } catch (error) {
    return withWarning(record, `Saving its worktree was left to the next Pi or command: ${messageOf(error)}.`);
  }
}
