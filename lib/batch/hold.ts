import type { BatchRecord, Invocation, Owner } from "../domain/owner.ts";
import { invalid } from "../input/issues.ts";
import { describeOwner, isDead, releaseHint } from "../processes/owners.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { Database, Put } from "../store/database.ts";
import type { BatchSettings } from "./task.ts";

/** Takes a batch for the owner in `held`, and resolves to its record as it was. A second copy is refused while the first lives. */
export async function holdBatch(
  db: Database,
  id: string,
  held: BatchRecord,
  settings: BatchSettings,
  isDryRun: boolean,
): Promise<BatchRecord> {
  db.refresh();
  const { owner: seen, ...before } = db.get<BatchRecord>(["batch", id]) ?? { isFinished: true };
  if (before.wasPruned && !settings.fresh)
    throw invalid(
      "This batch has finished, and its runs have since been pruned. Give --fresh to pay for all of it again",
    );
  const stale = seen && (await isDead(seen)) ? seen.token : undefined;
  const take = (put: Put): Owner | undefined => {
    const owner = db.get<BatchRecord>(["batch", id])?.owner;
    if (owner && owner.token !== stale) return owner;
    return void put(["batch", id], { ...before, ...held });
  };
  const holder = isDryRun ? take(ignore) : await db.decide(take);
  if (holder)
    throw new SubagentError(
      "AGENT_FAILED",
      `This batch is already running in ${describeOwner(holder)}. Wait for it, or stop it there.${releaseHint(holder, id)}`,
    );
  return before;
}

export function heldBy(owner: Owner, { name }: BatchSettings, invocation: Invocation | undefined): BatchRecord {
  return { owner, invocation, isFinished: false, isUnnamed: name === undefined || undefined };
}
