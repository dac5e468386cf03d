import pLimit from "p-limit";
import type { Answer, Question } from "../../protocol/messages.ts";
import { unlessAborted } from "../shared/async.ts";
import type { Dialogs } from "../shared/dialogs.ts";
import { oneLine, plain } from "../text/plain.ts";

/** Dialogs are shown one at a time, because a second would replace the first. */
const oneAtATime = pLimit(1);

export function queueDialog(dialogs: Dialogs, question: Question, signal: AbortSignal): Promise<Answer> {
  return oneAtATime(() => (signal.aborted ? undefined : unlessAborted(signal, show(dialogs, question, signal))));
}

async function show(dialogs: Dialogs, question: Question, signal: AbortSignal): Promise<Answer> {
  const { title } = question;
  const options = { signal, timeout: question.timeout };
  if (question.kind === "confirm") return dialogs.confirm(title, plain(question.message), options);
  if (question.kind === "input")
    return dialogs.input(title, question.placeholder && oneLine(question.placeholder), options);
  const labels = question.options.map(oneLine);
  const chosen = await dialogs.select(title, labels, options);
  return chosen === undefined ? undefined : question.options[labels.indexOf(chosen)];
}
