import type { RunStatus } from "../../domain/record.ts";
import { tokensOf } from "../../domain/record.ts";
import { nameOf } from "../../domain/views.ts";
import { count, dollars } from "../../text/wording.ts";
import { activityOf, elapsed } from "../format.ts";
import { clamp, column, type Kit } from "../layout.ts";

const MOST_LINES = 10;
const SPINNER = "◐◓◑◒";
const WIDEST_NAME = 32;
/** The width taken by the spinner and the spaces between the columns. */
const GAP_COLUMNS = 6;
const WIDEST_ACTIVITY = 48;

/** Draws the widget. Runs that need the user come first, so that the height limit hides the others first. */
export function widgetLines(kit: Kit, runs: RunStatus[], width: number): string[] {
  const { theme, tui } = kit;
  const rows = runs
    .map((run) => ({ run, ...activityOf(run) }))
    .sort((a, b) => Number(b.needsUser) - Number(a.needsUser));
  const shown = rows.length < MOST_LINES ? rows : rows.slice(0, MOST_LINES - 2);
  const figures = shown.map(({ run }) => {
    const { accounting } = run.progress;
    return `${elapsed(run).padStart(7)} ${count(tokensOf(accounting)).padStart(6)} tok ${dollars(accounting.cost)}`;
  });
  const room = width - GAP_COLUMNS - Math.max(...figures.map(({ length }) => length));
  const longestName = Math.max(...shown.map(({ run }) => tui.visibleWidth(nameOf(run))));
  const nameWidth = Math.max(6, Math.min(longestName, WIDEST_NAME, Math.floor(room / 2)));
  const activityWidth = Math.max(8, Math.min(WIDEST_ACTIVITY, room - nameWidth));
  const spinner = theme.fg("accent", SPINNER.charAt(Math.floor(Date.now() / 1000) % SPINNER.length));

  const lines = shown.map(({ run, text, needsUser }, at) => {
    const activity = theme.fg(needsUser ? "warning" : "muted", column(kit, text, activityWidth));
    return ` ${needsUser ? theme.fg("warning", "!") : spinner} ${column(kit, nameOf(run), nameWidth)}  ${activity} ${theme.fg("dim", figures[at] ?? "")}`;
  });
  const title = ` ${theme.fg("accent", theme.bold(`Subagents (${runs.length} running)`))}  ${theme.fg("dim", "/subagents")}`;
  const more = shown.length < rows.length ? [theme.fg("dim", `   … ${rows.length - shown.length} more`)] : [];
  return clamp(kit, [title, ...lines, ...more], width);
}
