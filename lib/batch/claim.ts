// What ties a task to its run, and whether that run still answers the task as it is today.

import type { Amount, Claim } from "../domain/batch.ts";
import { type RunRecord, tokensOf } from "../domain/record.ts";
import { add } from "./budget/estimator.ts";
import { type BatchSettings, digest, type Task, wasCutShort } from "./task.ts";

export function isSameTask(task: Task, claim: Claim): boolean {
  return claim.prompt === fingerprints(task).prompt;
}

export function isClaimOf(task: Task, claim: Claim): boolean {
  return isSameTask(task, claim) && claim.options === fingerprints(task).options && claim.verify === task.verify;
}

/** Whether the stored outcome is still the task's result. With `retryFailed`, other options are meant for the failures, and leave the completed tasks alone. */
export function isStillValid(task: Task, claim: Claim, record: RunRecord, { retryFailed }: BatchSettings): boolean {
  if (needsOtherVerify(task, claim, record)) return false;
  if (retryFailed) return record.state === "completed";
  return !wasCutShort(record) && claim.options === fingerprints(task).options;
}

/** An answer must not pass for one that today's command has checked, nor a failure outlive the command that it failed. */
export function needsOtherVerify({ verify }: Task, claim: Claim, { state, error }: RunRecord): boolean {
  if (verify === claim.verify) return false;
  return state === "completed" ? verify !== undefined : error?.code === "VERIFY_FAILED";
}

/** A run cannot go on if its edits were discarded or its options have changed, since its conversation would mislead it. */
export function canResume(task: Task, claim: Claim, record: RunRecord): boolean {
  // Its answer and its edits only have to face the new verify command.
  const failedOtherCommand = record.error?.code === "VERIFY_FAILED" && task.verify !== claim.verify;
  return (
    (wasCutShort(record) || failedOtherCommand) && !record.wasDiscarded && claim.options === fingerprints(task).options
  );
}

/** What a task has spent in all: its earlier runs, and the claim's own. */
export function spentOn(claim: Claim | undefined, record: RunRecord | undefined): Amount {
  const spent = record?.progress.accounting;
  const earlier = { cost: claim?.earlierCost ?? 0, tokens: claim?.earlierTokens ?? 0 };
  return spent ? add(earlier, { cost: spent.cost, tokens: tokensOf(spent) }) : earlier;
}

/** The options that are left out cannot change a result. */
export function fingerprints({
  request: { prompt, label, retries, timeoutMs, ...options },
}: Task): Pick<Claim, "prompt" | "options"> {
  return { prompt: digest(prompt), options: digest(Object.entries(options).sort(([a], [b]) => (a < b ? -1 : 1))) };
}
