import type { Answer, Question } from "../../../protocol/messages.ts";
import { nameOf, shortId } from "../../domain/views.ts";
import { unlessAborted } from "../../shared/async.ts";
import { plain } from "../../shared/text/plain.ts";
import { clip } from "../../shared/text/wording.ts";
import type { Run } from "../run.ts";

const unanswered = new WeakMap<Run, number>();

/** Asks the user a subagent's question, after any earlier ones. If the signal aborts, it counts as declined. */
export async function askUser(run: Run, question: Question, signal: AbortSignal): Promise<Answer> {
  const { ask } = run.services;
  if (!ask) return undefined;
  const title = `Subagent ${clip(nameOf(run.record), 60)} (${shortId(run.id)}): ${plain(question.title)}`;
  const answer = ask({ ...question, title }, signal);

  unanswered.set(run, (unanswered.get(run) ?? 0) + 1);
  run.activity.show({ kind: "waiting", text: "waiting for the user" });
  try {
    return await unlessAborted(signal, answer);
  } finally {
    unanswered.set(run, (unanswered.get(run) ?? 1) - 1);
    if (unanswered.get(run) === 0) run.activity.showTool();
  }
}
