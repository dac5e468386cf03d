import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import type { Component, MarkdownTheme } from "@earendil-works/pi-tui";
import { oneLine, plain } from "../../shared/text/plain.ts";

/** Pi's terminal library and theme, which every view needs for drawing. */
export interface Kit {
  tui: typeof import("@earendil-works/pi-tui");
  theme: Theme;
}

/** A piece of a view. Only `prefix` may hold styles: `text` is stripped, since it may come from a model or a tool. */
export interface Block {
  prefix?: string;
  text?: string;
  colour?: ThemeColor;
  /** Keeps the text's lines and wraps them beside the prefix. Otherwise the block is one line, cut to fit. */
  wraps?: boolean;
  /** Renders the text as Markdown, in this style. */
  markdown?: MarkdownTheme;
}

/** Limits on how much of a transcript or a diff a page holds. */
export const MOST_BLOCKS = 2000;
export const MOST_BYTES = 2 * 1024 * 1024;

/** Below this many columns beside a prefix, the text goes under it instead. */
const NARROWEST_COLUMN = 12;
/** Lines are cut to this length before they are measured, since no terminal is wider and measuring is slow. */
const LONGEST_LINE = 2000;

export function layOut(kit: Kit, { prefix = "", text = "", colour, wraps, markdown }: Block, width: number): string[] {
  if (markdown) return [...new kit.tui.Markdown(plain(text), 0, 0, markdown).render(Math.max(2, width))];
  const paint = (line: string): string => (colour && line ? kit.theme.fg(colour, line) : line);
  if (!wraps) return [prefix + paint(oneLine(text.slice(0, LONGEST_LINE)))];
  const indent = kit.tui.visibleWidth(prefix);
  if (indent > 0 && width - indent < NARROWEST_COLUMN) return [prefix, ...layOut(kit, { text, colour, wraps }, width)];
  const lines = kit.tui.wrapTextWithAnsi(plain(text).trimEnd(), Math.max(2, width - indent));
  return lines.map((line, at) => (at === 0 ? prefix : " ".repeat(indent)) + paint(line));
}

/** Truncates lines to the width. Every line that we draw must pass through here: a wider line would crash Pi. */
export function clamp({ tui }: Kit, lines: readonly string[], width: number): string[] {
  return lines.map((line) => tui.truncateToWidth(line, width, "…"));
}

/** Cuts or pads plain text to exactly this many columns. */
export function column({ tui }: Kit, text: string, width: number): string {
  // `truncateToWidth` adds a reset code, which would end the row's colour, so `plain` strips it.
  return plain(tui.truncateToWidth(oneLine(text.slice(0, LONGEST_LINE)), width, "…", true));
}

/** Pi renders every row on every frame, so the lines are kept until the width changes. */
export function staticView(kit: Kit, blocks: Block[], padding = 0): Component {
  let cached: { width: number; lines: string[] } | undefined;
  return {
    render(width) {
      if (cached?.width !== width) {
        const lines = blocks
          .flatMap((block) => layOut(kit, block, width - padding))
          .map((line) => " ".repeat(padding) + line);
        cached = { width, lines: clamp(kit, lines, width) };
      }
      return cached.lines;
    },
    invalidate() {},
  };
}
