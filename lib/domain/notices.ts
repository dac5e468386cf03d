// What a parent's model is told about its runs.

import { clip, clipMiddle, plural } from "../shared/text/wording.ts";
import { changeStateOf } from "./changes/applied.ts";
import { credentialWarning } from "./changes/credential.ts";
import { flagsText } from "./changes/flags.ts";
import type { RunStatus } from "./record.ts";
import type { Notice, RunDetail } from "./views.ts";
import { nameOf, shortId } from "./views.ts";

const REASON_LIMIT = 1000;
const QUESTION_LIMIT = 4000;

export const LEAVE_STOPPED = "Do not start it again unless they ask.";

export function noticeOf(run: RunDetail, followUpChars: number): Notice {
  const { id, state, ignoredFiles, worktree, value } = run;
  const answer = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const isQuoted = state === "completed" && followUpChars > 0;
  const isWhole = isQuoted && answer.length <= followUpChars;
  // The answer is quoted as JSON, so that the model cannot mistake any of it for our own text.
  const quote = `${isWhole ? "Its answer" : "The start of its answer"}, in its own words and not the user's:`;
  return notice(run, [
    outcomeOf(run),
    ...aboutChanges(run),
    ignoredFiles &&
      `It made ${plural(ignoredFiles.count, "file")} that git ignores, kept in ${ignoredFiles.directory}.`,
    worktree && `Its worktree was kept at ${worktree.path}.`,
    isQuoted && `${quote} ${JSON.stringify(clip(answer, followUpChars))}.`,
    `${isWhole ? "Details are in" : "Read it with"} subagents_inspect({"id":"${id}"}).`,
  ]);
}

function outcomeOf({ id, state, error }: RunDetail): string {
  if (!error) return `${state}.`;
  if (error.code !== "NEEDS_INPUT")
    return `${state} (${error.code}): ${JSON.stringify(clipMiddle(error.message, REASON_LIMIT))}.`;
  const question = JSON.stringify(clipMiddle(error.message, QUESTION_LIMIT));
  return `needs an answer (${error.code}): ${question}. Ask the user if you do not know it. To answer, run this in your shell: ${answerCommand(id)}.`;
}

function aboutChanges(run: RunDetail): (string | undefined)[] {
  const { id, changes, flags } = run;
  if (!changes) return [];
  const flagged = flags && `They are flagged, as they may weaken the check: ${JSON.stringify(flagsText(flags))}.`;
  if (changes.credentialIn) return [credentialWarning(id, changes.credentialIn), flagged];
  return [
    `Its changes to ${plural(changes.files.length, "file")} are on the branch ${changes.branch}.`,
    aboutTests(run),
    flagged,
    changeStateOf(run) === "applied" ? "They have been applied." : howToApply(id),
  ];
}

function aboutTests({ verifiedBy, error }: RunDetail): string {
  if (verifiedBy) return `They passed the verify command, ${JSON.stringify(clip(verifiedBy))}.`;
  if (error?.code === "VERIFY_FAILED") return "They failed verification.";
  return "No verify command has passed them, so treat them as untested.";
}

export function howToApply(id: string): string {
  return `In your shell, review them with "subagents diff ${shortId(id)}", and take them with "subagents apply ${shortId(id)}".`;
}

/** The command that goes on with a run that needs input. */
export function answerCommand(id: string): string {
  return `subagents continue ${shortId(id)} 'YOUR ANSWER'`;
}

export function userStopNoticeOf(run: RunDetail): Notice {
  return { ...notice(run, [`(${run.id}) was stopped by the user.`, LEAVE_STOPPED]), isQuiet: true };
}

export function closingNoticeOf(run: RunDetail): Notice {
  const cause = "was stopped before it finished, when this conversation was closed or reloaded.";
  const next = `To have it finish from its last turn, run "subagents continue ${run.id}" in your shell.`;
  return { ...notice(run, [cause, next]), isQuiet: true };
}

/** A quiet notice that reports no run's outcome. */
export function noteOf(text: string): Notice {
  const detail = text.replace(/^The user has/, "You have").replace(/\b([\da-f]{8})-[\da-f-]{27}\b/g, "$1");
  return { id: text, state: "completed", name: "Subagents", detail: clip(detail), text, isQuiet: true };
}

export function reminderOf(running: RunStatus[]): Notice {
  const names = running.map((run) => `${JSON.stringify(clip(nameOf(run), 80))} (${run.id})`);
  const text = `These subagents are still running: ${names.join(", ")}. You get a message when they end, so do not start them again.`;
  return { ...noteOf(text), state: "running", detail: `${running.length} still running` };
}

/** For a run whose own subagent was cut short together with it. */
export function interruptionNoticeOf(id: string): string {
  return `Your subagent ${id} was interrupted. To have it finish from its last turn, run "subagents continue ${id}" in your shell.`;
}

function notice(run: RunDetail, sentences: (string | false | undefined)[]): Notice {
  const { id, state, label, role, error, flags, finishedAt } = run;
  const subject = `Subagent ${JSON.stringify(clip(nameOf({ label, role }), 80))}`;
  const text = [subject, ...sentences].filter(Boolean).join(" ");
  const question = error?.code === "NEEDS_INPUT" ? clip(error.message, QUESTION_LIMIT) : undefined;
  const detail = [question ? "needs an answer" : (error?.code ?? state), flags && "flagged", shortId(id)]
    .filter(Boolean)
    .join(" · ");
  return { id, state, name: clip(nameOf(run), 80), detail, question, text, finishedAt };
}
