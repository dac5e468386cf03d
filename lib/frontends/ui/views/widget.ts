import type { RunStatus, RunSummary } from "../../../domain/record.ts";
import { tokensOf } from "../../../domain/record.ts";
import { nameOf, needsAnswer } from "../../../domain/views.ts";
import { REPLY_KEY } from "../../../pi/held-question.ts";
import { oneLine } from "../../../shared/text/plain.ts";
import { count, dollars, plural } from "../../../shared/text/wording.ts";
import { activityOf, callsOf, elapsed, stateIcon } from "../format.ts";
import { clamp, column, type Kit } from "../layout.ts";

const MOST_LINES = 10;
const MOST_QUESTIONS = 3;
const SPINNER = "◐◓◑◒";
const WIDEST_NAME = 32;
/** The width taken by the spinner and the spaces between the columns. */
const GAP_COLUMNS = 6;
const WIDEST_ACTIVITY = 48;
/** On a narrower screen, the tokens are left out and the model's name is cut shorter. */
const WIDE_SCREEN = 100;
const WIDEST_MODEL = { narrow: 14, wide: 24 };

/** Draws the widget: the running runs, and below them the `ended` ones that have a question or unapplied changes. */
export function widgetLines(kit: Kit, runs: RunStatus[], width: number, ended: RunSummary[] = []): string[] {
  const { theme } = kit;
  const askers = ended.filter(needsAnswer);
  const below = [...questionLines(kit, askers), ...changeLines(kit, ended)];
  const counts = [
    runs.length > 0 && `${runs.length} running`,
    askers.length > 0 && `${askers.length} ${askers.length === 1 ? "needs" : "need"} an answer`,
  ].filter(Boolean);
  const title = ` ${theme.fg("accent", theme.bold(`Subagents (${counts.join(", ")})`))}  ${theme.fg("dim", "/subagents")}`;
  const above = counts.length > 0 ? [title, ...runningLines(kit, runs, width, MOST_LINES - 1 - below.length)] : [];
  return clamp(kit, [...above, ...below], width);
}

/** Runs that need the user come first, so that the height limit hides the others first. */
function runningLines(kit: Kit, runs: RunStatus[], width: number, height: number): string[] {
  const { theme, tui } = kit;
  const rows = runs
    .map((run) => ({ run, ...activityOf(run) }))
    .sort((a, b) => Number(b.needsUser) - Number(a.needsUser));
  const shown = rows.length <= height ? rows : rows.slice(0, height - 1);
  const figures = figuresOf(
    kit,
    shown.map(({ run }) => run),
    width >= WIDE_SCREEN,
  );
  const room = width - GAP_COLUMNS - tui.visibleWidth(figures[0] ?? "");
  const longestName = Math.max(...shown.map(({ run }) => tui.visibleWidth(nameOf(run))));
  const nameWidth = Math.max(6, Math.min(longestName, WIDEST_NAME, Math.floor(room * 0.4)));
  const activityWidth = Math.max(8, Math.min(WIDEST_ACTIVITY, room - nameWidth));
  const spinner = theme.fg("accent", SPINNER.charAt(Math.floor(Date.now() / 1000) % SPINNER.length));

  const lines = shown.map(({ run, text, needsUser }, at) => {
    const activity = theme.fg(needsUser ? "warning" : "muted", column(kit, text, activityWidth));
    return ` ${needsUser ? theme.fg("warning", "!") : spinner} ${column(kit, nameOf(run), nameWidth)}  ${activity} ${theme.fg("dim", figures[at] ?? "")}`;
  });
  return shown.length < rows.length ? [...lines, theme.fg("dim", `   … ${rows.length - shown.length} more`)] : lines;
}

/** One text for each run, all of the same width. */
function figuresOf(kit: Kit, runs: RunStatus[], isWide: boolean): string[] {
  const widest = (texts: string[]): number => Math.max(...texts.map(kit.tui.visibleWidth));
  const aligned = (textOf: (run: RunStatus) => string): string[] => {
    const texts = runs.map(textOf);
    return texts.map((text) => text.padStart(widest(texts)));
  };
  const models = runs.map(({ progress }) => progress.state.model?.model.split("/").at(-1) ?? "");
  const modelWidth = Math.min(widest(models), WIDEST_MODEL[isWide ? "wide" : "narrow"]);
  const columns = [
    models.map((model) => column(kit, model, modelWidth)),
    aligned(callsOf),
    aligned(elapsed),
    ...(isWide ? [aligned(({ progress }) => `${count(tokensOf(progress.accounting))} tok`)] : []),
    aligned(({ progress }) => dollars(progress.accounting.cost)),
  ];
  return runs.map((_run, at) => columns.map((cells) => cells[at]).join(" "));
}

/** The key answers the first. */
function questionLines({ theme }: Kit, askers: RunSummary[]): string[] {
  return askers.slice(0, MOST_QUESTIONS).map((run, at) => {
    const hint = at === 0 ? `${theme.fg("accent", `${REPLY_KEY} to answer`)}  ` : "";
    const name = nameOf(run).slice(0, WIDEST_NAME).toWellFormed();
    return ` ${stateIcon(theme, "needs answer")} ${name}  ${hint}${theme.fg("warning", oneLine(run.reason ?? ""))}`;
  });
}

function changeLines({ theme }: Kit, ended: RunSummary[]): string[] {
  const changed = ended.filter(({ unapplied }) => unapplied);
  if (changed.length === 0) return [];
  const names = changed.map((run) => `${nameOf(run)} (${plural(run.unapplied ?? 0, "file")})`).join(", ");
  return [` ${theme.fg("accent", "±")} ${theme.fg("muted", "Not applied, see /subagents:")} ${names}`];
}
