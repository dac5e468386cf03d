// Decides whether a task's stored run is still its result, and if not, why the task is due.

import type { Claim } from "../../domain/batch.ts";
import type { RunRecord } from "../../domain/record.ts";
import { wasCutShort } from "../../domain/states.ts";
import type { BatchSettings, Task } from "../task.ts";
import { canResume, fingerprints, isSameTask, needsOtherVerify, requestDigest } from "./claim.ts";

export type DueReason =
  | "new"
  | "fresh"
  /** It has finished, and `only` names it. */
  | "named"
  | "unfinished"
  | "failed"
  | "discarded"
  /** Its prompt has changed, and so has its row if it has one. */
  | "edited"
  /** It completed with another template or other options, so `retryFailed` would keep it. */
  | "otherTemplate"
  | "otherOptions"
  /** It failed another verify command, and the current one checks its edits. */
  | "recheck"
  /** It completed, and the verify command or the scope has changed since. */
  | "unverified"
  /** A file that it read has changed. `Freshness` finds these among the kept tasks. */
  | "stale";

/** With `resumes`, the stored run goes on. Otherwise a new one starts. */
export type Due = { kind: "due"; reason: DueReason; resumes: boolean };
type Standing = { kind: "kept" } | Due;

/** What the store has for a task. `record` is its latest work, which may be a continuation of the claim's run. */
export interface Earlier {
  claim: Claim;
  record: RunRecord;
}

export function standingOf(task: Task, earlier: Earlier, settings: BatchSettings): Standing {
  if (settings.fresh) return startsAgain("fresh");
  const { claim, record } = earlier;
  const isOwnRun = record.id === claim.runId;
  // Another process is continuing it, and a second copy would be paid for too.
  if (!isOwnRun && record.state === "running") return { kind: "kept" };
  if (isOwnRun && isSameTask(task, claim) && canResume(task, claim, record))
    return { kind: "due", reason: wasCutShort(record) ? "unfinished" : "recheck", resumes: true };
  if (settings.only) return startsAgain("named");
  if (record.state === "completed") return standingOfCompleted(task, earlier, settings);

  if (isOwnRun && wasCutShort(record)) return startsAgain("unfinished");
  const hasChanged = needsOtherVerify(task, claim, record) || !answersRequest(task, claim);
  return settings.retryFailed || hasChanged ? startsAgain("failed") : { kind: "kept" };
}

/** With `retryFailed`, a new template and new options are meant for the other tasks. */
function standingOfCompleted(task: Task, { claim, record }: Earlier, { retryFailed }: BatchSettings): Standing {
  const isSameRequest = answersRequest(task, claim);
  if (!isSameRequest && !isSameWork(task, claim)) return startsAgain("edited");
  if (record.wasDiscarded && (retryFailed || !isSameRequest)) return startsAgain("discarded");
  if (needsOtherVerify(task, claim, record)) return startsAgain("unverified");
  if (isSameRequest || retryFailed) return { kind: "kept" };
  return startsAgain(isSameTask(task, claim) ? "otherOptions" : "otherTemplate");
}

/** Whether the run was made with today's prompt and options, or an earlier invocation kept it for them. */
export function answersRequest(task: Task, claim: Claim): boolean {
  if (isSameTask(task, claim) && claim.options === fingerprints(task).options) return true;
  return claim.keptFor?.includes(requestDigest(task)) ?? false;
}

/** Whether the task has the same prompt as the claim's run, or one that was made from the same row. */
export function isSameWork(task: Task, claim: Claim): boolean {
  return isSameTask(task, claim) || (task.row !== undefined && task.row === claim.row);
}

export function startsAgain(reason: DueReason): Due {
  return { kind: "due", reason, resumes: false };
}
