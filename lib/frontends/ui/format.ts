import { basename } from "node:path";
import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import type { RunState, RunStatus, RunSummary } from "../../domain/record.ts";
import { tokensOf } from "../../domain/record.ts";
import { nameOf, shortId } from "../../domain/views.ts";
import { oneLine } from "../../shared/text/plain.ts";
import { count, dollars, duration, plural } from "../../shared/text/wording.ts";

export const TEXT_LIMIT = 4000;
/** Leaves room for the input on a screen of 24 rows. */
export const QUESTION_LIMIT = 800;
const STALL_MS = 10 * 60_000;

/** A run that ended with a question has failed only as far as the tools are concerned. */
type ShownState = RunState | "needs answer" | "answered";

export const STATE_COLOURS: Record<ShownState, ThemeColor> = {
  "needs answer": "warning",
  answered: "muted",
  running: "accent",
  completed: "success",
  failed: "error",
  stopped: "warning",
};
const STATE_MARKS: Record<ShownState, string> = {
  "needs answer": "?",
  answered: "?",
  running: "●",
  completed: "✓",
  failed: "✗",
  stopped: "■",
};

export function shownState(
  run: Pick<RunSummary, "state" | "asked" | "successor"> & Pick<RunStatus, "error">,
): ShownState {
  if (!run.asked && run.error?.code !== "NEEDS_INPUT") return run.state;
  return run.successor ? "answered" : "needs answer";
}

export function stateIcon(theme: Theme, state: ShownState): string {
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
  const marks = [run.continues && "continuation", run.unapplied && "unapplied", run.flagged && "flagged"].filter(
    Boolean,
  );
  return [`label=${nameOf(run)} role=${roleOf(run)} [${shownState(run)}]`, shortId(run.id), ...marks].join(" ");
}

export function elapsed({ startedAt, finishedAt }: RunSummary): string {
  return duration((finishedAt ?? Date.now()) - startedAt);
}

export function usageOf(run: RunStatus): string {
  const { accounting } = run.progress;
  return `${elapsed(run)} · ${count(tokensOf(accounting))} tokens · ${dollars(accounting.cost)}`;
}

export function callsOf({ progress: { toolCallCount, toolCalls } }: RunStatus): string {
  return plural(toolCallCount ?? toolCalls.length, "call");
}

/** A run that is waiting for the user is not stalled, however long that takes. */
function stallOf({ state, progress: { lastEventAt, activity } }: RunStatus): string | undefined {
  const quietMs = Date.now() - (lastEventAt ?? Date.now());
  if (state !== "running" || activity?.kind === "waiting" || quietMs < STALL_MS) return undefined;
  return `stalled? ${Math.floor(quietMs / 60_000)}m`;
}

export function activityOf(run: RunStatus): { text: string; needsUser: boolean } {
  const { activity } = run.progress;
  const doing = doingOf(run.progress);
  const stall = stallOf(run);
  return { text: stall ? `${stall} ${doing}` : doing, needsUser: stall !== undefined || activity?.kind === "waiting" };
}

/** The model takes most of a run's time, and tools very little. So the last call is shown until the next one. */
function doingOf({ activity, state, lastToolCall }: RunStatus["progress"]): string {
  if (activity?.kind === "tool" || activity?.kind === "waiting")
    return [activity.text, activity.detail].filter(Boolean).join(" ");
  if (lastToolCall) return `after ${lastToolCall}`;
  return activity?.text ?? (state.tools.length === 0 ? "starting" : "waiting for the model");
}

export function valueText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
}
