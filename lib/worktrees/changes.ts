// What a user can do with the changes of settled runs.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import pLimit from "p-limit";
import { SubagentError } from "../../protocol/errors.ts";
import type { RunRecord } from "../shapes/record.ts";
import { applyChanges, foreseeRefusals, type Work } from "./apply.ts";
import { withRepositoryLock } from "./lock.ts";
import { deleteSavedBranch, removeWorktree } from "./remove.ts";

export interface Stored {
  read(): Promise<RunRecord>;
  write(record: RunRecord): Promise<void>;
}

/** The lock would do, but it is not fair, and those who wait for it have to poll. */
const inTurn = pLimit(1);

export async function resolveChanges(action: "apply" | "discard", run: Stored): Promise<void> {
  const refusals = await resolveEach(action, [run]);
  if (refusals.has(run)) throw refusals.get(run);
}

/** Goes on past a run that is refused. Records are read again under the lock, since another process may have been there. */
export function resolveEach(
  action: "apply" | "discard",
  runs: Stored[],
  { isDryRun = false } = {},
): Promise<Map<Stored, unknown>> {
  return inTurn(async () => {
    const refusals = new Map<Stored, unknown>();
    const each = async <T>(
      some: Stored[],
      step: (record: RunRecord, run: Stored) => T | Promise<T>,
    ): Promise<Map<Stored, T>> => {
      const results = new Map<Stored, T>();
      for (const run of some) {
        await run
          .read()
          .then(async (record) => results.set(run, await step(record, run)))
          .catch((error) => refusals.set(run, error));
      }
      return results;
    };
    const checkouts = await each(runs, ({ checkout }) => checkout);
    for (const [root = "", here] of Map.groupBy(checkouts.keys(), (run) => checkouts.get(run)?.root)) {
      const work = async (): Promise<void> => {
        if (action === "discard") return void (isDryRun || (await each(here, discard)));
        const works = await each(here, workOf);
        if (works.size === 0) return;
        const refused = await (isDryRun ? foreseeRefusals : applyChanges)(root, [...works.values()]);
        for (const [run, one] of works) if (refused.has(one)) refusals.set(run, refused.get(one));
      };
      const commonDir = checkouts.get(here[0] as Stored)?.commonDir;
      await (!isDryRun && commonDir && existsSync(commonDir) ? withRepositoryLock(commonDir, work) : work());
    }
    return refusals;
  });
}

function workOf(record: RunRecord, { write }: Stored): Work {
  const { id, checkout, changes } = record;
  if (!checkout || !changes) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (changes.applied)
    throw new SubagentError(
      "WORKTREE_FAILED",
      `The changes of run ${id} have been applied already. They are still in ${changes.patch}.`,
    );
  if (!existsSync(checkout.root))
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${checkout.root} no longer exists. Restore it, or merge the branch ${changes.branch} elsewhere.`,
    );
  return { checkout, changes, commit: () => write({ ...record, changes: { ...changes, applied: true } }) };
}

/** Also removes a worktree that was kept. */
async function discard(record: RunRecord, { write }: Stored): Promise<void> {
  const { id, checkout, changes } = record;
  if (!checkout) throw new SubagentError("WORKTREE_FAILED", `Run ${id} has no saved changes.`);
  if (checkout.phase !== "removed") await removeWorktree(checkout);
  await deleteSavedBranch(checkout);
  if (changes) await rm(changes.patch, { force: true });
  await write({ ...record, checkout: undefined, worktree: undefined, changes: undefined, wasDiscarded: true });
}
