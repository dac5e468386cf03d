import type { Component } from "@earendil-works/pi-tui";
import { messageOf } from "../../../shared/errors.ts";
import { oneLine } from "../../../shared/text/plain.ts";
import { type Block, layOut } from "../layout.ts";
import { bodyHeight, frame, type Hint, keepFresh, keyFor, type ScreenContext } from "./frame.ts";

export interface Page {
  title: string;
  read(): Promise<Block[]>;
  /** How often to read again. Absent for a page that cannot change. */
  refreshMs?: number;
  /** Starts at the end, and stays there as the page grows until the user scrolls up. */
  follows?: boolean;
  /** Shortcut keys. Pressing one closes the page, with its letter as the result. */
  shortcuts?(): Hint[];
  /** The letter of the shortcut that Enter triggers. */
  enter?: string;
}

/** A scrollable page: a run's detail, its transcript or its diff. */
export class Pager implements Component {
  readonly capturesViewportInput = true;
  readonly dispose: () => void;
  readonly #context: ScreenContext;
  readonly #page: Page;
  readonly #done: (shortcut: string | undefined) => void;
  #blocks: Block[] = [];
  /** Wrapped lines by block. A transcript reuses its block objects, so only new ones need wrapping. */
  #wrapped = new WeakMap<Block, string[]>();
  #width = 0;
  #lineCount = 0;
  #top: number;

  constructor(context: ScreenContext, page: Page, done: (shortcut: string | undefined) => void) {
    this.#context = context;
    this.#page = page;
    this.#done = done;
    this.#top = page.follows ? Number.POSITIVE_INFINITY : 0;
    this.dispose = keepFresh(context, page.refreshMs, async () => {
      this.#blocks = await page.read().catch((error) => [{ text: messageOf(error), colour: "error", wraps: true }]);
    });
  }

  handleInput(data: string): void {
    const { keys, tui } = this.#context;
    const height = bodyHeight(this.#context);
    const shortcut = keys.matches(data, "tui.select.confirm")
      ? this.#page.enter
      : this.#page.shortcuts?.().find(([letter]) => tui.matchesKey(data, letter as "a"))?.[0];
    if (shortcut || keys.matches(data, "tui.select.cancel")) this.#done(shortcut);
    else if (keys.matches(data, "tui.select.up")) this.#scroll(-1);
    else if (keys.matches(data, "tui.select.down")) this.#scroll(1);
    else if (keys.matches(data, "tui.select.pageUp")) this.#scroll(-height);
    else if (keys.matches(data, "tui.select.pageDown")) this.#scroll(height);
    else if (tui.matchesKey(data, "home")) this.#scroll(-this.#lineCount);
    else if (tui.matchesKey(data, "end")) this.#scroll(this.#lineCount);
    this.#context.redraw();
  }

  render(width: number): string[] {
    const context = this.#context;
    if (width !== this.#width) this.invalidate();
    this.#width = width;
    const lines = this.#blocks.flatMap((block) => {
      const wrapped = this.#wrapped.get(block) ?? layOut(context, block, width - 2);
      this.#wrapped.set(block, wrapped);
      return wrapped;
    });
    this.#lineCount = lines.length;
    const top = Math.min(this.#top, this.#lastTop);
    const body = lines.slice(top, top + bodyHeight(context));
    const position = body.length < lines.length ? `  ${top + 1}–${top + body.length} of ${lines.length}` : "";
    const hints: Hint[] = [
      ...(position ? [[keyFor(context, "tui.select.up") + keyFor(context, "tui.select.down"), "scroll"] as Hint] : []),
      ...(this.#page.shortcuts?.() ?? []),
      [keyFor(context, "tui.select.cancel"), "back"],
    ];
    const title =
      context.theme.fg("accent", context.theme.bold(oneLine(this.#page.title))) + context.theme.fg("muted", position);
    return frame(context, { title, body, hints }, width);
  }

  invalidate(): void {
    this.#wrapped = new WeakMap();
  }

  get #lastTop(): number {
    return Math.max(0, this.#lineCount - bodyHeight(this.#context));
  }

  #scroll(lines: number): void {
    const top = Math.max(0, Math.min(this.#top, this.#lastTop) + lines);
    this.#top = top >= this.#lastTop && this.#page.follows ? Number.POSITIVE_INFINITY : top;
  }
}
