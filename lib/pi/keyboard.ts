import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Component, KeyId, TUI } from "@earendil-works/pi-tui";

type TerminalLibrary = typeof import("@earendil-works/pi-tui");

/** A key that comes this soon after something took the editor's place was pressed before the user saw it. */
export const REACTION_MS = 800;
const PASTE_START = "\x1b[200~";

export interface Key {
  /** True for a character, Backspace or a paste. */
  isText: boolean;
  is(id: KeyId): boolean;
}

const keyboards = new WeakMap<ExtensionUIContext, Keyboard>();

/** Call it as a session starts in a terminal. Pi removes the listeners when the session ends. */
export function watchKeyboard(ui: ExtensionUIContext, tui: TerminalLibrary): Keyboard {
  const keyboard = new Keyboard(ui, tui);
  keyboards.set(ui, keyboard);
  return keyboard;
}

/** Undefined outside a terminal. */
export function keyboardOf(ui: ExtensionUIContext): Keyboard | undefined {
  return keyboards.get(ui);
}

/** What the user is doing at Pi's terminal. */
export class Keyboard {
  readonly tui: TerminalLibrary;
  /** By `performance.now()`. */
  lastKeyAt = Number.NEGATIVE_INFINITY;
  readonly #ui: ExtensionUIContext;
  #screen: (TUI & { getFocusedComponent?(): Component | null }) | undefined;

  constructor(ui: ExtensionUIContext, tui: TerminalLibrary) {
    this.#ui = ui;
    this.tui = tui;
    this.onKey(() => {
      this.lastKeyAt = performance.now();
      return "pass";
    });
    // Pi gives its screen only to a component's factory.
    ui.setWidget("subagents keyboard", (screen) => {
      this.#screen = screen;
      return new tui.Container();
    });
    ui.setWidget("subagents keyboard", undefined);
  }

  get hasDraft(): boolean {
    return this.#ui.getEditorText() !== "";
  }

  /** False while a menu, a dialog or a page has the keys. */
  get isInEditor(): boolean {
    const focused = this.#screen?.getFocusedComponent?.();
    return !focused || ("getText" in focused && "setText" in focused);
  }

  /**
   * The listener runs before Pi chooses who gets the key. So if it closes a dialog and passes the key on, the editor
   * gets it. Returns the function that unsubscribes.
   */
  onKey(listener: (key: Key) => "consume" | "pass"): () => void {
    const { tui } = this;
    return this.#ui.onTerminalInput((data) => {
      if (tui.isKeyRelease(data)) return undefined;
      const isText = data >= " " || data.startsWith(PASTE_START) || tui.decodeKittyPrintable(data) !== undefined;
      // The terminal also reports its size, its focus and the mouse.
      if (!isText && tui.parseKey(data) === undefined) return undefined;
      return { consume: listener({ isText, is: (id) => tui.matchesKey(data, id) }) === "consume" };
    });
  }
}
