import { type Keyboard, REACTION_MS } from "../../../pi/keyboard.ts";

/** Decides whether the browser may take the keys back, after slow work has left the user with the editor. */
export class Handover {
  readonly #keyboard: Keyboard | undefined;
  #state: "browsing" | "returning" | "left" = "browsing";

  constructor(keyboard: Keyboard | undefined) {
    this.#keyboard = keyboard;
  }

  waitFor<T>(work: Promise<T>): Promise<T> {
    const beganAt = performance.now();
    return work.finally(() => {
      if (!this.#keyboard || this.#state === "left") return;
      if (this.#keyboard.lastKeyAt > beganAt) this.#state = "left";
      else if (performance.now() - beganAt > REACTION_MS) this.#state = "returning";
    });
  }

  /** Shows a screen, unless the user has left. `show` passes `onTyping` the function that closes the screen. */
  async open<T>(show: (onTyping: (close: () => void) => void) => Promise<T>): Promise<T | undefined> {
    if (this.#state === "returning" && this.#keyboard?.hasDraft) this.#state = "left";
    if (this.#state === "left") return undefined;
    const guardedUntil = this.#state === "returning" ? performance.now() + REACTION_MS : 0;
    this.#state = "browsing";
    let unsubscribe: (() => void) | undefined;
    const onTyping = (close: () => void): void => {
      unsubscribe = this.#keyboard?.onKey(({ isText }) => {
        if (isText && performance.now() < guardedUntil) {
          this.#state = "left";
          close();
        }
        return "pass";
      });
    };
    return show(onTyping).finally(() => unsubscribe?.());
  }
}
