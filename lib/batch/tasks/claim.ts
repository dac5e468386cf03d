// A claim is the stored link from a task to its run. These functions compare it with the task as it is now.

import type { Amount, Claim } from "../../domain/batch.ts";
import { totalOf } from "../../domain/latest.ts";
import { type RunRecord, tokensOf } from "../../domain/record.ts";
import { wasCutShort } from "../../domain/states.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import { add } from "../budget/estimator.ts";
import { digest, type Task } from "../task.ts";

export function isSameTask(task: Task, claim: Claim): boolean {
  return claim.prompt === fingerprints(task).prompt;
}

export function isClaimOf(task: Task, claim: Claim): boolean {
  return isSameTask(task, claim) && claim.options === fingerprints(task).options && hasSameChecks(task, claim);
}

/** Whether the current verify command or scope has not checked a completed run, or is not what a failed run failed. */
export function needsOtherVerify(task: Task, claim: Claim, { state, error }: RunRecord): boolean {
  if (state !== "completed") return error?.code === "VERIFY_FAILED" && !hasSameChecks(task, claim);
  const { verify, scope } = checksOf(task);
  return (verify !== undefined && verify !== claim.verify) || (scope !== undefined && scope !== claim.scope);
}

export function checksOf({ verify, check, scopes }: Task): Pick<Claim, "verify" | "scope"> {
  return {
    verify: check?.verifyVariables ? digest([verify, check.verifyVariables]) : verify,
    scope: scopes?.length ? digest(scopes) : undefined,
  };
}

function hasSameChecks(task: Task, claim: Claim): boolean {
  const { verify, scope } = checksOf(task);
  return verify === claim.verify && scope === claim.scope;
}

/** A run cannot go on if its edits were discarded or its options have changed, since its conversation would mislead it. */
export function canResume(task: Task, claim: Claim, record: RunRecord): boolean {
  // Such a run keeps its answer and its edits, and only the new verify command is run.
  const failedOtherCommand = record.error?.code === "VERIFY_FAILED" && !hasSameChecks(task, claim);
  return (
    (wasCutShort(record) || failedOtherCommand) && !record.wasDiscarded && claim.options === fingerprints(task).options
  );
}

/** What a task has spent in all: its earlier runs, the claim's own, and that one's continuations and retries. */
export function spentOn(claim: Claim | undefined, stored: StoredBatch): Amount {
  const [first, ...later] = (claim && stored.lineage(claim.runId)) ?? [];
  // A repair has a claim of its own, which counts only the repair.
  const spent = first && totalOf(first.repairs ? [first] : [first, ...later.filter(({ repairs }) => !repairs)]);
  const earlier = { cost: claim?.earlierCost ?? 0, tokens: claim?.earlierTokens ?? 0 };
  return spent ? add(earlier, { cost: spent.cost, tokens: tokensOf(spent) }) : earlier;
}

/** What the records of a batch's runs say that they spent. */
export async function spentByClaims(stored: StoredBatch): Promise<{ spent: Amount; hasClaims: boolean }> {
  const total = { spent: { cost: 0, tokens: 0 }, hasClaims: false };
  for await (const claim of stored.claims()) {
    add(total.spent, spentOn(claim, stored));
    total.hasClaims = true;
  }
  return total;
}

export function requestDigest(task: Task): string {
  return digest(fingerprints(task));
}

/** `label`, `retries` and `timeoutMs` are left out, since they cannot change an answer. */
export function fingerprints({
  request: { prompt, label, retries, timeoutMs, ...options },
}: Task): Pick<Claim, "prompt" | "options"> {
  return { prompt: digest(prompt), options: digest(Object.entries(options).sort(([a], [b]) => (a < b ? -1 : 1))) };
}
