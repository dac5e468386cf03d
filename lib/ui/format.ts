import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { tokensOf } from "../runs/ledger.ts";
import type { RunState, RunStatus, RunSummary } from "../runs/record.ts";
import { oneLine } from "./plain.ts";

export const TEXT_LIMIT = 4000;
export const NAME_LIMIT = 256;
const STALL_MS = 10 * 60_000;

export const STATE_COLOURS: Record<RunState, ThemeColor> = {
  running: "accent",
  completed: "success",
  failed: "error",
  stopped: "warning",
};
const STATE_MARKS: Record<RunState, string> = { running: "●", completed: "✓", failed: "✗", stopped: "■" };

export function mark(theme: Theme, state: RunState): string {
  return theme.fg(STATE_COLOURS[state], STATE_MARKS[state]);
}

export function nameOf({ label, role }: Pick<RunSummary, "label" | "role">): string {
  return oneLine((label ?? role ?? "subagent").slice(0, NAME_LIMIT));
}

export function roleOf({ role }: Pick<RunSummary, "role">): string {
  return nameOf({ role: role ?? "none" });
}

export function shortId(id: string): string {
  return oneLine(id.slice(0, 8));
}

/** A run as a line of plain text, for dialogs and pipes. */
export function rowOf(run: RunSummary): string {
  return `label=${nameOf(run)} role=${roleOf(run)} [${run.state}] ${shortId(run.id)}`;
}

export function duration(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours > 0) return `${hours}h ${minutes}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

export function elapsed({ startedAt, finishedAt }: RunSummary): string {
  return duration((finishedAt ?? Date.now()) - startedAt);
}

export function count(amount: number): string {
  if (amount < 1000) return String(amount);
  return amount < 999_950 ? `${(amount / 1000).toFixed(1)}k` : `${(amount / 1e6).toFixed(1)}M`;
}

export function dollars(cost: number): string {
  return `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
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
  const doing = activity?.text ?? (state.tools.length === 0 ? "starting" : "waiting for the model");
  const stall = stallOf(run);
  return { text: stall ? `${stall} ${doing}` : doing, needsUser: stall !== undefined || activity?.kind === "waiting" };
}

export function valueText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
}

export function plural(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}
