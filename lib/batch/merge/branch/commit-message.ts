// Words the commit that `apply --branch` makes for a run.

import { nameOf, shortId } from "../../../domain/views.ts";
import { messageOf } from "../../../shared/errors.ts";
import { invalid } from "../../../shared/input/issues.ts";
import { oneLine, plain } from "../../../shared/text/plain.ts";
import { clip } from "../../../shared/text/wording.ts";
import { ORIGINALS_SUBJECT, SNAPSHOT_SUBJECT, WORK_SUBJECT } from "../../../worktrees/own-commits.ts";
import { fieldsIn, fill } from "../../input/template.ts";
import type { ChangedRun, MergeContext } from "../context.ts";
import type { Submission, Version } from "../submission.ts";
import { withoutForgedTrailers } from "../trailers.ts";

const SUBJECT_LIMIT = 71;
const NAME_LIMIT = 40;
const BODY_LIMIT = 4000;

/** The message without its trailers. Throws if the template names what the run's row lacks. */
export async function commitMessageOf(submission: Submission, context: MergeContext): Promise<string> {
  const { message: template } = context.options;
  const message = template
    ? await fromTemplate(template, submission.run, context)
    : await defaultMessage(submission, context);
  return withoutForgedTrailers(plain(message));
}

/** Each value is put on one line, so that only the template decides what is subject, body or trailer. */
async function fromTemplate(template: string, run: ChangedRun, { store }: MergeContext): Promise<string> {
  const row = await store.rowOf(run.id);
  const fields = fieldsIn({ key: row?.key ?? nameOf(run), ...row?.input });
  const textAt = (path: string): string => {
    try {
      return oneLine(fields.textAt(path));
    } catch (error) {
      const cause = row ? messageOf(error).replace(/\.$/, "") : "it has no stored row, so only {{key}} can be used";
      throw invalid(`--message cannot be filled in for run ${shortId(run.id)}: ${cause}`, error);
    }
  };
  const message = fill(template, textAt);
  if (!message.trim()) throw invalid(`--message is blank for run ${shortId(run.id)}. Add some words to it`);
  return message;
}

/** The body is the run's answer. */
async function defaultMessage(submission: Submission, context: MergeContext): Promise<string> {
  const { request, value } = await context.store.find(submission.run.id);
  const subject =
    (await ownSubject(submission, context)) ??
    taskSubject(submission.run, String(request?.prompt ?? nameOf(submission.run)));
  return `${subject}\n\n${clip(answerText(value).trim(), BODY_LIMIT)}`;
}

function answerText(value: unknown): string {
  if (value === undefined || value === null) return "";
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

/** The subject of the subagent's first commit. Its later ones tend to be fixes to that. */
async function ownSubject({ versions }: Submission, { git }: MergeContext): Promise<string | undefined> {
  const { base, theirs } = versions.at(-1) as Version;
  const format = ["-z", "--no-show-signature", "--encoding=UTF-8", "--format=%s"];
  const range = ["--reverse", "--first-parent", "--no-merges", theirs, `^${base}`];
  const subjects = await git.list(["log", ...format, ...range, "--"]);
  const isOurs = (subject: string): boolean =>
    [WORK_SUBJECT, SNAPSHOT_SUBJECT, ORIGINALS_SUBJECT].some((start) => subject.startsWith(start));
  return subjects.find((subject) => !isOurs(subject));
}

/** The start of the task. A batch's prompts start alike, so it follows the task's name if it does not show that. */
function taskSubject(run: ChangedRun, prompt: string): string {
  const task = oneLine(prompt.trim().split("\n", 1).join());
  const start = clip(task, SUBJECT_LIMIT);
  const label = run.label && !/^\d+$/.test(run.label) ? run.label : undefined;
  const isCut = start !== prompt.trim();
  const name = label ?? (run.batch && isCut ? run.changes.files[0] : undefined);
  if (!name || start.includes(name)) return start;
  // Paths differ at their ends.
  const short = name.length > NAME_LIMIT ? `…${name.slice(1 - NAME_LIMIT)}` : name;
  return clip(`${oneLine(short)}: ${task}`, SUBJECT_LIMIT);
}
