import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import pLimit from "p-limit";
import type { Answer, Question } from "../../protocol/messages.ts";
import { unlessAborted } from "../shared/async.ts";
import type { Dialogs } from "../shared/pi/dialogs.ts";
import { oneLine, plain } from "../shared/text/plain.ts";
import { HeldQuestion } from "./held-question.ts";
import { keyboardOf } from "./keyboard.ts";
import { outsideCheck } from "./permissions/kept-ui.ts";

/** Dialogs are shown one at a time, because a second would replace the first. */
const oneAtATime = pLimit(1);

export function hasQueuedDialog(): boolean {
  return oneAtATime.activeCount > 0;
}

/** Asks a question that the user is not expecting. In a terminal, it waits while they are typing. */
export function queueDialog(ui: ExtensionUIContext, question: Question, signal: AbortSignal): Promise<Answer> {
  const keyboard = keyboardOf(ui);
  const open = (until: AbortSignal): Promise<Answer> => outsideCheck(() => show(ui, question, until));
  const ask = (): Promise<Answer> =>
    keyboard ? new HeldQuestion(ui, keyboard, question).ask(open, signal) : open(signal);
  return oneAtATime(() => (signal.aborted ? undefined : unlessAborted(signal, ask())));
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
