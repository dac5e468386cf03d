import type { KeybindingsManager } from "@earendil-works/pi-coding-agent";
import type { Keybinding } from "@earendil-works/pi-tui";
import { poll } from "../../../shared/async.ts";
import { clamp, type Kit } from "../layout.ts";

/** Rows left free for the frame's own lines, Pi's footer, and a little of the conversation. */
const RESERVED_ROWS = 12;
const FEWEST_ROWS = 3;

/** What a screen needs from its terminal: the drawing kit, the key bindings, the height and a way to redraw. */
export interface ScreenContext extends Kit {
  keys: Pick<KeybindingsManager, "matches" | "getKeys">;
  rows(): number;
  redraw(): void;
}

export type Hint = [key: string, action: string];

export function bodyHeight(context: ScreenContext): number {
  return Math.max(FEWEST_ROWS, context.rows() - RESERVED_ROWS);
}

export function keyFor({ keys }: ScreenContext, binding: Keybinding): string {
  return (keys.getKeys(binding)[0] ?? "")
    .replace("escape", "esc")
    .replace(/^up$/, "↑")
    .replace(/^down$/, "↓");
}

/** Draws a border, title and key hints in the style of Pi's own selectors. The caller styles the title. */
export function frame(
  context: ScreenContext,
  { title, body, hints }: { title: string; body: readonly string[]; hints: Hint[] },
  width: number,
): string[] {
  const { theme, tui } = context;
  const border = theme.fg("border", "─".repeat(width));
  const help: string[] = [];
  for (const [key, action] of hints) {
    const hint = `${theme.fg("dim", key)} ${theme.fg("muted", action)}`;
    const joined = `${help.at(-1)}  ${hint}`;
    if (help.length > 0 && tui.visibleWidth(joined) < width) help[help.length - 1] = joined;
    else help.push(hint);
  }
  return clamp(context, [border, ...[title, "", ...body, "", ...help].map((line) => ` ${line}`), border], width);
}

/** Calls `read` and redraws, at once and then every `everyMs` if given, until the returned function is called. */
export function keepFresh(context: ScreenContext, everyMs: number | undefined, read: () => Promise<void>): () => void {
  const refresh = (): Promise<void> => read().then(context.redraw);
  let stop: (() => void) | undefined;
  let isOpen = true;
  refresh().then(() => {
    if (isOpen && everyMs) stop = poll(everyMs, refresh);
  });
  return () => {
    isOpen = false;
    stop?.();
  };
}
