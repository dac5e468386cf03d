import { existsSync } from "node:fs";
import type { RunRecord } from "../../domain/record.ts";
import { SubagentError, unlessRunNotFound } from "../../shared/errors.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import type { RunStore } from "../../store/run-store.ts";
import { leaseFolder } from "../../worktrees/slot.ts";

/** The subagent whose shell this process is in, if any. Rejects if it is in a test worktree's verify command. */
export async function callingRun(store: RunStore): Promise<RunRecord | undefined> {
  const id = process.env[RUN_MARKER];
  if (!id) return undefined;
  // The code under test is a subagent's, and no run's limits would bind what it did.
  if (existsSync(leaseFolder(store.folders.root, id)))
    throw new SubagentError("AGENT_FAILED", "A verify command may not start or control runs. Run this yourself.");
  // A script may use another store. Any other error is thrown, or a subagent could pass as the user.
  return (await store.find(id).catch(unlessRunNotFound))?.record;
}
