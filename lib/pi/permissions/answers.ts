import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Answer, PermissionDecision } from "../../../protocol/messages.ts";
import { keyOf, type QuestionText } from "../../shared/pi/dialogs.ts";
import { redirectDuringChecks } from "./kept-ui.ts";

const MAX_CHOICES = 64;

const choicesByUi = new WeakMap<ExtensionUIContext, Map<string, { answer: Answer }>>();

/**
 * The user's latest choices in a conversation. When the parent's copy of an extension has stopped asking, as after
 * "always allow", these answer a child's copy, which would ask again.
 */
export function choicesIn(ui: ExtensionUIContext): PermissionDecision["answers"] {
  return Object.fromEntries(choicesByUi.get(ui) ?? []);
}

export function noteChoice(ui: ExtensionUIContext, wording: QuestionText, answer: Answer): void {
  const choices = choicesByUi.get(ui);
  if (!choices || wording.kind === "input") return;
  const key = keyOf(wording);
  choices.delete(key);
  // A dismissed dialog is not recorded as a choice.
  if (answer) choices.set(key, { answer });
  if (choices.size > MAX_CHOICES) choices.delete(choices.keys().next().value as string);
}

/** Starts recording the user's choices, by wrapping the `ui` object that all of a conversation's extensions share. */
export function keepChoices(ui: ExtensionUIContext): void {
  if (choicesByUi.has(ui)) return;
  choicesByUi.set(ui, new Map());
  const { confirm, select } = ui;
  const noted = <T extends Answer>(wording: QuestionText, answer: T): T => {
    noteChoice(ui, wording, answer);
    return answer;
  };
  ui.confirm = async (title, message, options) =>
    noted({ kind: "confirm", title, message: message ?? "" }, await confirm(title, message, options));
  ui.select = async (title, choices, options) =>
    noted({ kind: "select", title, options: choices }, await select(title, choices, options));
  redirectDuringChecks(ui);
}
