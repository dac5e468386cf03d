// What ties a task to its run, and whether that run still answers the task as it is today.

import { type RunRecord, tokensOf } from "../domain/record.ts";
import type { Database } from "../store/database.ts";
import { type Amount, add } from "./budget/estimator.ts";
import type { Commit } from "./commit.ts";
import { type BatchSettings, digest, type Task, wasCutShort } from "./task.ts";

/** Which run has a task. The run's own record is the only copy of the result, so the two cannot disagree. */
export interface Claim {
  runId: string;
  prompt: string;
  options: string;
  /** The command that its run had to pass. */
  verify?: string;
  /** The repository's HEAD when its sitting began. */
  commit?: string;
  /** What the task's earlier runs spent, whatever its prompt was then. */
  earlierCost: number;
  earlierTokens?: number;
}

export function isSameTask(task: Task, claim: Claim): boolean {
  return claim.prompt === fingerprints(task).prompt;
}

export function isClaimOf(task: Task, claim: Claim): boolean {
  return isSameTask(task, claim) && claim.options === fingerprints(task).options && claim.verify === task.verify;
}

/** With `retryFailed`, other options are meant for the failures, and leave the completed tasks alone. */
export function stands(task: Task, claim: Claim, record: RunRecord, { retryFailed }: BatchSettings): boolean {
  if (needsOtherVerify(task, claim, record)) return false;
  if (retryFailed) return record.state === "completed";
  return !wasCutShort(record) && claim.options === fingerprints(task).options;
}

/** The first release's claims name no commit, so for them the clock decides. */
export function predates({ commit }: Claim, { state, startedAt }: RunRecord, head: Commit | undefined): boolean {
  return state === "completed" && !!head && (commit ? commit !== head.id : startedAt < head.madeAt);
}

/** An answer must not pass for one that today's command has checked, nor a failure outlive the command that it failed. */
export function needsOtherVerify({ verify }: Task, claim: Claim, { state, error }: RunRecord): boolean {
  if (verify === claim.verify) return false;
  return state === "completed" ? verify !== undefined : error?.code === "VERIFY_FAILED";
}

/** Without its edits, or with other options, the conversation would mislead. */
export function canGoOn(task: Task, claim: Claim, record: RunRecord): boolean {
  // Its answer and its edits only have to face the new verify command.
  const failedOtherCommand = record.error?.code === "VERIFY_FAILED" && task.verify !== claim.verify;
  return (
    (wasCutShort(record) || failedOtherCommand) && !record.wasDiscarded && claim.options === fingerprints(task).options
  );
}

export function spentOn(claim: Claim | undefined, db: Database): Amount {
  const spent = claim && db.record(claim.runId)?.progress.accounting;
  const earlier = { cost: claim?.earlierCost ?? 0, tokens: claim?.earlierTokens ?? 0 };
  return spent ? add(earlier, { cost: spent.cost, tokens: tokensOf(spent) }) : earlier;
}

/** The options that are left out cannot change a result. */
export function fingerprints({
  request: { prompt, label, retries, timeoutMs, ...options },
}: Task): Pick<Claim, "prompt" | "options"> {
  return { prompt: digest(prompt), options: digest(Object.entries(options).sort(([a], [b]) => (a < b ? -1 : 1))) };
}
