// Pi's dialogs take the editor's place, with "Yes" selected. One that the user did not ask for must not get the keys that
// were meant for the editor. So it waits for the user to finish, and closes again if they turn out to be typing.

import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Answer, Question } from "../../protocol/messages.ts";
import { onAbort } from "../shared/async.ts";
import { oneLine } from "../shared/text/plain.ts";
import { type Key, type Keyboard, REACTION_MS } from "./keyboard.ts";

export const REPLY_KEY = "ctrl+r";
const WIDGET = "subagents question";
const QUIET_MS = 1500;
const RECHECK_MS = 100;
const LONGEST_TEXT = 1000;

/** Whether the user opened the dialog with the reply key, or it opened by itself. */
type Opening = "requested" | "unasked";

export class HeldQuestion {
  readonly #ui: ExtensionUIContext;
  readonly #keyboard: Keyboard;
  readonly #question: Question;

  constructor(ui: ExtensionUIContext, keyboard: Keyboard, question: Question) {
    this.#ui = ui;
    this.#keyboard = keyboard;
    this.#question = question;
  }

  /** `show` opens the dialog, and must close it as soon as its signal aborts. It may be called several times. */
  async ask(show: (signal: AbortSignal) => Promise<Answer>, signal: AbortSignal): Promise<Answer> {
    for (;;) {
      let opening = this.#isUserFree() ? "unasked" : await this.#hold(signal);
      if (signal.aborted) return undefined;
      const openedAt = performance.now();
      const withdrawal = new AbortController();
      const unsubscribe = this.#keyboard.onKey((key) => {
        if (key.is(REPLY_KEY)) {
          opening = "requested";
          return "consume";
        }
        if (this.#isForEditor(key, opening, openedAt)) withdrawal.abort();
        return "pass";
      });
      const answer = await show(AbortSignal.any([signal, withdrawal.signal])).finally(unsubscribe);
      if (!withdrawal.signal.aborted) return answer;
    }
  }

  #isUserFree(): boolean {
    const { hasDraft, isInEditor, lastKeyAt } = this.#keyboard;
    return isInEditor && !hasDraft && performance.now() - lastKeyAt >= QUIET_MS;
  }

  #isForEditor(key: Key, opening: Opening, openedAt: number): boolean {
    // A list of choices has no use for text.
    if (key.isText && this.#question.kind !== "input") return true;
    if (opening === "requested") return false;
    // A draft can also arrive without a key, from an external editor.
    return this.#keyboard.hasDraft || performance.now() - openedAt < REACTION_MS;
  }

  /** Shows the question below the editor until it may open, or the signal aborts. */
  async #hold(signal: AbortSignal): Promise<Opening> {
    const { promise, resolve } = Promise.withResolvers<Opening>();
    const timer = setInterval(() => {
      if (this.#isUserFree()) resolve("unasked");
    }, RECHECK_MS);
    const forgetSignal = onAbort(signal, () => resolve("unasked"));
    const forgetKeys = this.#keyboard.onKey((key) => {
      if (!key.is(REPLY_KEY)) return "pass";
      resolve("requested");
      return "consume";
    });
    try {
      this.#showWidget();
      return await promise;
    } finally {
      clearInterval(timer);
      forgetSignal();
      forgetKeys();
      this.#ui.setWidget(WIDGET, undefined);
    }
  }

  #showWidget(): void {
    const question = this.#question;
    const title = oneLine(question.title.slice(0, LONGEST_TEXT));
    const message = question.kind === "confirm" ? oneLine(question.message.slice(0, LONGEST_TEXT)) : "";
    const { theme } = this.#ui;
    const lines = [
      theme.fg("warning", ` ? ${title}`),
      `   ${theme.fg("accent", `${REPLY_KEY} to answer`)}  ${theme.fg("muted", message)}`,
    ];
    const render = (width: number): string[] =>
      lines.map((line) => this.#keyboard.tui.truncateToWidth(line, width, "…"));
    this.#ui.setWidget(WIDGET, () => ({ render, invalidate() {} }), { placement: "belowEditor" });
  }
}
