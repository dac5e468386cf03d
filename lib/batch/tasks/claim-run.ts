import { randomUUID } from "node:crypto";
import type { Claim, TaskRow } from "../../domain/batch.ts";
import { latestOf } from "../../domain/latest.ts";
import type { RunRecord } from "../../domain/record.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import type { Task } from "../task.ts";
import { checksOf, fingerprints, isClaimOf, spentOn } from "./claim.ts";
import type { Invocation } from "./locked-batch.ts";

interface ClaimContext extends Pick<Invocation, "store" | "settings"> {
  stored: StoredBatch;
  /** The user's HEAD. Undefined outside a repository. */
  commit: string | undefined;
}

/** Durably ties the task to a run's ID, before that run is created or resumed. Resolves to the ID. */
export async function claimRun(task: Task, row: TaskRow, context: ClaimContext): Promise<string> {
  const { stored } = context;
  const before = stored.claim(task.identity);
  const earlierRun = before && stored.run(before.runId);
  // A run that the store does not have may be executing on a queue's node.
  if (before && !earlierRun && isClaimOf(task, before)) return before.runId;
  const claim = task.unfinished && before ? before : newClaim(task, before, context);
  await stored.putClaim(task.identity, { ...claim, ...checksOf(task) }, row);
  if (earlierRun && earlierRun.id !== claim.runId) await markReplaced(earlierRun, claim.runId, context);
  return claim.runId;
}

function newClaim(task: Task, before: Claim | undefined, { stored, commit }: ClaimContext): Claim {
  const { cost: earlierCost, tokens: earlierTokens } = spentOn(before, stored);
  return { runId: randomUUID(), ...fingerprints(task), row: task.row, commit, earlierCost, earlierTokens };
}

/** Points the task's earlier runs at its new one. */
async function markReplaced(
  earlierRun: RunRecord,
  newId: string,
  { stored, store, settings }: ClaimContext,
): Promise<void> {
  // The user has asked for another run in place of a named or discarded one, even though it completed.
  const isReplaced = ({ state, wasDiscarded }: RunRecord): boolean =>
    state !== "completed" || !!wasDiscarded || !!settings.only;
  const lineage = stored.lineage(earlierRun.id) ?? [earlierRun];
  const replaced = lineage.filter((run) => !run.repairs && isReplaced(run));
  // If the earlier result was a good one, the new run is another answer beside it, and not its successor.
  const succeeded = isReplaced(latestOf(lineage).result) ? lineage.slice(-1) : [];
  await store.amendAll([
    ...replaced.map(({ id }) => ({ id, change: () => ({ replacedBy: newId }) })),
    ...succeeded.map(({ id }) => ({ id, change: () => ({ successor: newId }) })),
  ]);
}
