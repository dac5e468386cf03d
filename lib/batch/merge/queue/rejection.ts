// Tells the user why the queue left a run out of an apply, and what to do about it.

import { shortId } from "../../../domain/views.ts";
import { NameConflict } from "../../../git/checkout/preflight.ts";
import { messageOf } from "../../../shared/errors.ts";
import { listed } from "../../../shared/text/wording.ts";
import { type Resolution, refused } from "../resolution.ts";
import type { Submission } from "../submission.ts";
import type { Accepted, Rejection } from "./queue.ts";
import type { Failure } from "./test-results.ts";
import { failureText } from "./tester.ts";

const MOST_NAMED = 3;

interface Circumstances {
  accepted: Accepted[];
  /** For a branch: the files that had uncommitted changes of the user's when the run started. */
  uncommitted: Set<string> | undefined;
  /** Why its repair did not help, if one was tried. */
  setback: string | undefined;
}

export function explainRejection(
  submission: Submission,
  rejection: Rejection,
  circumstances: Circumstances,
): Resolution {
  if (rejection.kind === "conflict") return forConflict(submission, rejection.conflicts, circumstances);
  if (rejection.kind === "failure") return forFailure(submission, rejection.failure, circumstances);
  const { error } = rejection;
  const refusal = refused(`${messageOf(error)}. Nothing was changed.`);
  return error instanceof NameConflict ? { ...refusal, conflicts: error.paths } : refusal;
}

/** A conflict with uncommitted work that a branch lacks is for the user to end, by committing that work. */
export function isRepairable(rejection: Rejection, uncommitted: Set<string> | undefined): boolean {
  if (rejection.kind === "conflict") return !rejection.conflicts.some((path) => uncommitted?.has(path));
  return rejection.kind === "failure";
}

function forConflict(
  submission: Submission,
  conflicts: string[],
  { accepted, uncommitted, setback }: Circumstances,
): Resolution {
  const needed = conflicts.filter((path) => uncommitted?.has(path));
  if (needed.length > 0) {
    const reason = `It depends on your uncommitted work in ${needed.join(", ")}. Commit that first.`;
    return { ...refused(reason), conflicts, isRepairable: false };
  }
  const { id, changes } = submission.run;
  const sentences = [
    `The changes conflict with your files or an earlier run's in ${conflicts.join(", ")}. Nothing was changed.`,
    alsoChangedBy(conflicts, accepted),
    aboutRepair(submission, setback),
    `To merge it by hand, use the branch ${changes.branch}, or "subagents diff ${shortId(id)}".`,
  ];
  return { ...refused(sentences.filter(Boolean).join(" ")), conflicts, isRepairable: true };
}

function forFailure(submission: Submission, failure: Failure, { uncommitted, setback }: Circumstances): Resolution {
  const sentences = [
    "It breaks the merged result, and was left out.",
    uncommitted?.size && "It may depend on your uncommitted work, which the branch does not have.",
    aboutRepair(submission, setback),
    `With it, the verify command ${failureText(failure)}`,
  ];
  const reason = sentences.filter(Boolean).join(" ");
  return { outcome: "refused", code: "VERIFY_FAILED", reason, output: failure.output, isRepairable: true };
}

function aboutRepair({ repairs }: Submission, setback: string | undefined): string {
  if (!setback) return "Add --repair to have its subagent correct that.";
  const last = repairs.at(-1);
  const repair = last ? `Its repair, run ${shortId(last.id)},` : "Its repair";
  return `${repair} failed: ${setback.replace(/\.$/, "")}.`;
}

/** Names the first few of the accepted runs that change these files, if any do. */
function alsoChangedBy(paths: string[], accepted: Accepted[]): string | undefined {
  const wanted = new Set(paths);
  const names = accepted
    .filter(({ version }) => version.differences.some(({ path }) => wanted.has(path)))
    .map(({ submission: { run } }) => (run.label ? `${shortId(run.id)} (${run.label})` : shortId(run.id)));
  return names.length > 0 ? `Also changed by ${listed(names, MOST_NAMED)}.` : undefined;
}
