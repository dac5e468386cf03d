// What a parent's model is told about its runs.

import { clip, plural } from "../text/wording.ts";
import { credentialWarning } from "./credential.ts";
import { flagsText } from "./flags.ts";
import type { Notice, RunDetail } from "./views.ts";
import { nameOf, shortId } from "./views.ts";

const REASON_LIMIT = 300;
const QUESTION_LIMIT = 2000;

export function noticeOf(run: RunDetail, followUpChars: number): Notice {
  const { id, state, error, changes, flags, ignoredFiles, worktree, value } = run;
  const answer = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const isQuoted = state === "completed" && followUpChars > 0;
  const isWhole = isQuoted && answer.length <= followUpChars;
  const needsInput = error?.code === "NEEDS_INPUT";
  const reasonLimit = needsInput ? QUESTION_LIMIT : REASON_LIMIT;
  // The answer is quoted as JSON, so that the model cannot mistake any of it for our own text.
  const quote = `${isWhole ? "Its answer" : "The start of its answer"}, in its own words and not the user's:`;
  return notice(run, [
    `${state}${error ? ` (${error.code}): ${JSON.stringify(clip(error.message, reasonLimit))}` : ""}.`,
    needsInput && `To answer it, run this in your shell: ${answerCommand(id)}.`,
    changes?.credentialIn && credentialWarning(id, changes.credentialIn),
    changes &&
      !changes.credentialIn &&
      `Its changes to ${plural(changes.files.length, "file")} are on the branch ${changes.branch}; "subagents apply ${shortId(id)}" in your shell takes them.`,
    flags &&
      `They are flagged, as they may weaken the check, so read them before you apply them: ${JSON.stringify(flagsText(flags))}.`,
    ignoredFiles &&
      `It made ${plural(ignoredFiles.count, "file")} that git ignores, kept in ${ignoredFiles.directory}.`,
    worktree && `Its worktree was kept at ${worktree.path}.`,
    isQuoted && `${quote} ${JSON.stringify(clip(answer, followUpChars))}.`,
    `${isWhole ? "Details are in" : "Read it with"} subagents_inspect({"id":"${id}"}).`,
  ]);
}

/** The command that goes on with a run that needs input. */
export function answerCommand(id: string): string {
  return `subagents continue ${shortId(id)} 'YOUR ANSWER'`;
}

export function stopNoticeOf(run: RunDetail, when: string): Notice {
  const next = `To have it finish from its last turn, run "subagents continue ${run.id}" in your shell.`;
  return { ...notice(run, [`was stopped ${when}.`, next]), isQuiet: true };
}

/** For a run whose own subagent was cut short together with it. */
export function interruptionNoticeOf(id: string): string {
  return `Your subagent ${id} was interrupted. To have it finish from its last turn, run "subagents continue ${id}" in your shell.`;
}

function notice(run: RunDetail, sentences: (string | false | undefined)[]): Notice {
  const { id, state, label, role, error, flags } = run;
  const subject = `Subagent ${JSON.stringify(clip(nameOf({ label, role }), 80))}`;
  const text = [subject, ...sentences].filter(Boolean).join(" ");
  const detail = [error?.code ?? state, flags && "flagged", shortId(id)].filter(Boolean).join(" · ");
  return { id, state, name: clip(nameOf(run), 80), detail, text };
}
