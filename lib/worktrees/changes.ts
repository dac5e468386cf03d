// What a user can do with the changes of a settled run.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import pLimit from "p-limit";
import { SubagentError } from "../../protocol/errors.ts";
import type { RunRecord } from "../shapes/record.ts";
import { applyChanges } from "./apply.ts";
import { withRepositoryLock } from "./lock.ts";
import { deleteSavedBranch, removeWorktree } from "./remove.ts";

interface Stored {
  read(): Promise<RunRecord>;
  write(record: RunRecord): Promise<void>;
}

/** The lock would do, but it is not fair, and those who wait for it have to poll. */
const inTurn = pLimit(1);

/** The record is read again under the lock, since another process may have dealt with the same run. */
export function resolveChanges(action: "apply" | "discard", { read, write }: Stored): Promise<void> {
  return inTurn(async () => {
    const commonDir = (await read()).checkout?.commonDir;
    const work = async (): Promise<void> => ({ apply, discard })[action](await read(), write);
    return commonDir && existsSync(commonDir) ? withRepositoryLock(commonDir, work) : work();
  });
}

async function apply(record: RunRecord, write: Stored["write"]): Promise<void> {
  const { id, checkout, changes } = record;
  if (!checkout || !changes) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (changes.applied)
    throw new SubagentError(
      "WORKTREE_FAILED",
      `The changes of run ${id} have been applied already. They are still on ${changes.branch}.`,
    );
  if (!existsSync(checkout.root))
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${checkout.root} no longer exists. Restore it, or merge the branch ${changes.branch} elsewhere.`,
    );
  await applyChanges(checkout, changes, () => write({ ...record, changes: { ...changes, applied: true } }));
}

/** Also removes a worktree that was kept. */
async function discard(record: RunRecord, write: Stored["write"]): Promise<void> {
  const { id, checkout, changes } = record;
  if (!checkout) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (checkout.phase !== "removed") await removeWorktree(checkout);
  await deleteSavedBranch(checkout);
  if (changes) await rm(changes.patch, { force: true });
  await write({ ...record, checkout: undefined, worktree: undefined, changes: undefined, wasDiscarded: true });
}
