import type { KeybindingsManager } from "@earendil-works/pi-coding-agent";
import type { Keybinding } from "@earendil-works/pi-tui";
import { poll } from "../../shared/async.ts";
import { clamp, type Kit } from "../layout.ts";

/** The frame's own lines, Pi's footer, and a little of the conversation. */
const RESERVED_ROWS = 12;
const FEWEST_ROWS = 3;

/** A kit, and the terminal that a screen is on. */
export interface Stage extends Kit {
  keys: Pick<KeybindingsManager, "matches" | "getKeys">;
  rows(): number;
  redraw(): void;
}

export type Hint = [key: string, action: string];

export function bodyHeight(stage: Stage): number {
  return Math.max(FEWEST_ROWS, stage.rows() - RESERVED_ROWS);
}

export function keyFor({ keys }: Stage, binding: Keybinding): string {
  return (keys.getKeys(binding)[0] ?? "")
    .replace("escape", "esc")
    .replace(/^up$/, "↑")
    .replace(/^down$/, "↓");
}

/** The border, title and key hints of Pi's own selectors. The title is already styled. */
export function frame(
  stage: Stage,
  { title, body, hints }: { title: string; body: readonly string[]; hints: Hint[] },
  width: number,
): string[] {
  const { theme, tui } = stage;
  const border = theme.fg("border", "─".repeat(width));
  const help: string[] = [];
  for (const [key, action] of hints) {
    const hint = `${theme.fg("dim", key)} ${theme.fg("muted", action)}`;
    const joined = `${help.at(-1)}  ${hint}`;
    if (help.length > 0 && tui.visibleWidth(joined) < width) help[help.length - 1] = joined;
    else help.push(hint);
  }
  return clamp(stage, [border, ...[title, "", ...body, "", ...help].map((line) => ` ${line}`), border], width);
}

/** Reads now, and then again and again, until the returned function is called. */
export function keepFresh(stage: Stage, everyMs: number | undefined, read: () => Promise<void>): () => void {
  const refresh = (): Promise<void> => read().then(stage.redraw);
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
