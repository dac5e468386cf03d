import { basename } from "node:path";
import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import type { RunState, RunStatus, RunSummary } from "../domain/record.ts";
import { tokensOf } from "../domain/record.ts";
import { nameOf, shortId } from "../domain/views.ts";
import { oneLine } from "../text/plain.ts";
import { count, dollars, duration } from "../text/wording.ts";

export const TEXT_LIMIT = 4000;
const STALL_MS = 10 * 60_000;

export const STATE_COLOURS: Record<RunState, ThemeColor> = {
  running: "accent",
  completed: "success",
  failed: "error",
  stopped: "warning",
};
const STATE_MARKS: Record<RunState, string> = { running: "●", completed: "✓", failed: "✗", stopped: "■" };

export function stateIcon(theme: Theme, state: RunState): string {
  return theme.fg(STATE_COLOURS[state], STATE_MARKS[state]);
}

export function roleOf({ role }: Pick<RunSummary, "role">): string {
  return nameOf({ role: role ?? "none" });
}

export function markedName(run: RunSummary): string {
  return `${run.unapplied ? "± " : ""}${run.flagged ? "⚑ " : ""}${run.continues ? "↳ " : ""}${nameOf(run)}`;
}

/** A batch goes by its results file, which is also how commands name it. */
export function batchName(out: string): string {
  return `Batch ${oneLine(basename(out))}`;
}

/** A run's cost includes that of the runs which it started, so those are not counted again. */
export function totalCost(runs: RunSummary[]): number {
  const ids = new Set(runs.map(({ id }) => id));
  return runs.reduce((sum, { cost = 0, parent }) => (parent && ids.has(parent) ? sum : sum + cost), 0);
}

/** A run as a line of plain text, for dialogs and pipes. */
export function rowOf(run: RunSummary): string {
  return `label=${nameOf(run)} role=${roleOf(run)} [${run.state}] ${shortId(run.id)}${run.continues ? " continuation" : ""}${run.unapplied ? " unapplied" : ""}${run.flagged ? " flagged" : ""}`;
}

export function elapsed({ startedAt, finishedAt }: RunSummary): string {
  return duration((finishedAt ?? Date.now()) - startedAt);
}

export function usageOf(run: RunStatus): string {
  const { accounting } = run.progress;
  return `${elapsed(run)} · ${count(tokensOf(accounting))} tokens · ${dollars(accounting.cost)}`;
}

/** A run that is waiting for the user is not stalled, however long that takes. */
function stallOf({ state, progress: { lastEventAt, activity } }: RunStatus): string | undefined {
  const quietMs = Date.now() - (lastEventAt ?? Date.now());
  if (state !== "running" || activity?.kind === "waiting" || quietMs < STALL_MS) return undefined;
  return `stalled? ${Math.floor(quietMs / 60_000)}m`;
}

export function activityOf(run: RunStatus): { text: string; needsUser: boolean } {
  const { activity, state } = run.progress;
  const doing =
    (activity && [activity.text, activity.detail].filter(Boolean).join(" ")) ??
    (state.tools.length === 0 ? "starting" : "waiting for the model");
  const stall = stallOf(run);
  return { text: stall ? `${stall} ${doing}` : doing, needsUser: stall !== undefined || activity?.kind === "waiting" };
}

export function valueText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
}
