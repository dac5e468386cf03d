import pLimit from "p-limit";
import type { Answer, Question } from "../../../protocol/messages.ts";
import { unlessAborted } from "../../../protocol/waiting.ts";
import type { Dialogs } from "../../shapes/parent.ts";
import { nameOf, shortId } from "../../shapes/views.ts";
import { oneLine, plain } from "../../text/plain.ts";
import { clip } from "../../text/wording.ts";
import type { Run } from "../run.ts";

/** There is one user, and a second dialog would replace the first. */
const inTurn = pLimit(1);
const unanswered = new WeakMap<Run, number>();

/** Puts a child's question to the user when its turn comes. The signal withdraws it, and it then counts as declined. */
export async function askUser(run: Run, question: Question, signal: AbortSignal): Promise<Answer> {
  const { dialogs } = run.services;
  if (!dialogs) return undefined;
  const title = `Subagent ${clip(nameOf(run.record), 60)} (${shortId(run.id)}): ${plain(question.title)}`;
  const answer = inTurn(() =>
    signal.aborted ? undefined : unlessAborted(signal, show(dialogs, title, question, signal)),
  );

  unanswered.set(run, (unanswered.get(run) ?? 0) + 1);
  run.setActivity({ kind: "waiting", text: "waiting for the user" });
  try {
    return await unlessAborted(signal, answer);
  } finally {
    unanswered.set(run, (unanswered.get(run) ?? 1) - 1);
    if (unanswered.get(run) === 0) run.showTool();
  }
}

async function show(dialogs: Dialogs, title: string, question: Question, signal: AbortSignal): Promise<Answer> {
  const options = { signal, timeout: question.timeout };
  if (question.kind === "confirm") return dialogs.confirm(title, plain(question.message), options);
  if (question.kind === "input")
    return dialogs.input(title, question.placeholder && oneLine(question.placeholder), options);
  const labels = question.options.map(oneLine);
  const chosen = await dialogs.select(title, labels, options);
  return chosen === undefined ? undefined : question.options[labels.indexOf(chosen)];
}
