import type { Component } from "@earendil-works/pi-tui";
import { messageOf } from "../../shared/errors.ts";
import { oneLine } from "../../text/plain.ts";
import { type Block, layOut } from "../layout.ts";
import { bodyHeight, frame, type Hint, keepFresh, keyFor, type Stage } from "./frame.ts";

export interface Page {
  title: string;
  read(): Promise<Block[]>;
  /** How often to read again. Absent for a page that cannot change. */
  refreshMs?: number;
  /** Starts at the end, and stays there as the page grows until the user scrolls up. */
  follows?: boolean;
  /** Letters that close the page with themselves as the result. */
  shortcuts?(): Hint[];
  /** What Enter stands for. */
  enter?: string;
}

/** A scrollable page: a run's detail, its transcript or its diff. */
export class Pager implements Component {
  readonly capturesViewportInput = true;
  readonly dispose: () => void;
  readonly #stage: Stage;
  readonly #page: Page;
  readonly #done: (shortcut: string | undefined) => void;
  #blocks: Block[] = [];
  /** A long transcript keeps its blocks, so only the new ones are wrapped. */
  #wrapped = new WeakMap<Block, string[]>();
  #width = 0;
  #lineCount = 0;
  #top: number;

  constructor(stage: Stage, page: Page, done: (shortcut: string | undefined) => void) {
    this.#stage = stage;
    this.#page = page;
    this.#done = done;
    this.#top = page.follows ? Number.POSITIVE_INFINITY : 0;
    this.dispose = keepFresh(stage, page.refreshMs, async () => {
      this.#blocks = await page.read().catch((error) => [{ text: messageOf(error), colour: "error", wraps: true }]);
    });
  }

  handleInput(data: string): void {
    const { keys, tui } = this.#stage;
    const height = bodyHeight(this.#stage);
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
    this.#stage.redraw();
  }

  render(width: number): string[] {
    const stage = this.#stage;
    if (width !== this.#width) this.invalidate();
    this.#width = width;
    const lines = this.#blocks.flatMap((block) => {
      const wrapped = this.#wrapped.get(block) ?? layOut(stage, block, width - 2);
      this.#wrapped.set(block, wrapped);
      return wrapped;
    });
    this.#lineCount = lines.length;
    const top = Math.min(this.#top, this.#lastTop);
    const body = lines.slice(top, top + bodyHeight(stage));
    const position = body.length < lines.length ? `  ${top + 1}–${top + body.length} of ${lines.length}` : "";
    const hints: Hint[] = [
      ...(position ? [[keyFor(stage, "tui.select.up") + keyFor(stage, "tui.select.down"), "scroll"] as Hint] : []),
      ...(this.#page.shortcuts?.() ?? []),
      [keyFor(stage, "tui.select.cancel"), "back"],
    ];
    const title =
      stage.theme.fg("accent", stage.theme.bold(oneLine(this.#page.title))) + stage.theme.fg("muted", position);
    return frame(stage, { title, body, hints }, width);
  }

  invalidate(): void {
    this.#wrapped = new WeakMap();
  }

  get #lastTop(): number {
    return Math.max(0, this.#lineCount - bodyHeight(this.#stage));
  }

  #scroll(lines: number): void {
    const top = Math.max(0, Math.min(this.#top, this.#lastTop) + lines);
    this.#top = top >= this.#lastTop && this.#page.follows ? Number.POSITIVE_INFINITY : top;
  }
}
