import { createHash } from "node:crypto";
import type { ExtensionUIContext, ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import type { Answer, Question } from "../../../protocol/messages.ts";

type Content<T> = T extends unknown ? Omit<T, "callId" | "timeout"> : never;

/** A question as an extension words it. */
export type QuestionText = Content<Question>;
export type Dialogs = Pick<ExtensionUIContext, "confirm" | "select" | "input">;

/** Implements Pi's confirm, select and input dialogs with a single `ask` function. */
export function dialogsOver(
  ask: (wording: QuestionText, options?: ExtensionUIDialogOptions) => Promise<Answer>,
): Dialogs {
  const asText = (answer: Answer): string | undefined => (typeof answer === "string" ? answer : undefined);
  return {
    confirm: async (title, message, options) =>
      (await ask({ kind: "confirm", title, message: message ?? "" }, options)) === true,
    select: async (title, choices, options) => asText(await ask({ kind: "select", title, options: choices }, options)),
    input: async (title, placeholder, options) => asText(await ask({ kind: "input", title, placeholder }, options)),
  };
}

/** Passes on an extension's warnings and errors, and drops its other notices. */
export function notifyOver(warn: (text: string) => void): ExtensionUIContext["notify"] {
  return (message, type) => {
    if (type === "warning" || type === "error") warn(message);
  };
}

/** Returns a key that identifies a question, whichever copy of an extension asks it. */
export function keyOf(wording: QuestionText): string {
  return createHash("sha256").update(JSON.stringify(wording)).digest("base64");
}
