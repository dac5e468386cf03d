import type { Theme } from "@earendil-works/pi-coding-agent";
import type { MarkdownTheme } from "@earendil-works/pi-tui";
import type { ToolCall } from "../../../../protocol/messages.ts";
import type { RunStatus, RunSummary } from "../../../domain/record.ts";
import type { Notice, RunAnswer, RunDetail } from "../../../domain/views.ts";
import { nameOf, shortId } from "../../../domain/views.ts";
import { clip, plural } from "../../../shared/text/wording.ts";
import {
  activityOf,
  callsOf,
  rowOf,
  STATE_COLOURS,
  shownState,
  stateIcon,
  TEXT_LIMIT,
  usageOf,
  valueText,
} from "../format.ts";
import type { Block } from "../layout.ts";

const RUNS_SHOWN = { compact: 3, expanded: 50 };
const CALLS_SHOWN = 10;
export const BACKGROUND_KEY = "ctrl+b";

/** A tool's answer about one run. A call that waits for the run adds its recent tool calls, oldest first. */
export type RowDetails = Partial<RunDetail> &
  Pick<RunAnswer, "id" | "note"> & { history?: { state: ToolCall["state"]; text: string }[] };

export interface RowOptions {
  markdown?: MarkdownTheme;
  theme: Theme;
  expanded: boolean;
  /** Pi's hint for the key that expands a row. */
  expandHint: string;
}

/** The row for a tool call. The arguments may still be streaming, so they can be incomplete or of any type. */
export function callRow(verb: string, args: Record<string, unknown>, { theme, expanded }: RowOptions): Block[] {
  const { prompt, message, id, label, ...options } = args;
  const text = (value: unknown): string => (typeof value === "string" ? value : "");
  const subject =
    verb === "run" ? nameOf({ label: text(label) }) : shortId(text(id)) || (verb === "inspect" ? "all" : "");
  const isShown = ([key, value]: [string, unknown]): boolean =>
    !!value && (expanded || ["role", "model", "worktree"].includes(key));
  const shown = Object.entries(options)
    .filter(isShown)
    .map(([key, value]) => `${key}=${text(value) || JSON.stringify(value)}`);
  const title = [theme.fg("toolTitle", theme.bold(`subagent ${verb}`)), subject && theme.fg("accent", subject)].filter(
    Boolean,
  );
  const body = text(prompt) || text(message);
  return [
    { prefix: `${title.join(" ")} `, text: clip(shown.join(" "), TEXT_LIMIT), colour: "muted", wraps: expanded },
    ...(body ? [{ text: clip(body, TEXT_LIMIT), colour: "dim" as const, wraps: expanded }] : []),
  ];
}

export function resultRow(answer: unknown, options: RowOptions): Block[] {
  if (Array.isArray(answer)) return listRows(answer, options);
  const { theme, expanded, expandHint } = options;
  const run = answer as RowDetails;
  if (!run.state)
    return [{ prefix: `${stateIcon(theme, "completed")} `, text: "queued for its next turn", colour: "muted" }];

  const state = shownState({ ...run, state: run.state });
  const status = run.progress ? (run as RunStatus) : undefined;
  const figures = status ? [callsOf(status), usageOf(status), status.progress.state.model?.model] : [];
  const facts = [shortId(run.id), ...figures].filter(Boolean).join(" · ");
  const icon = `${stateIcon(theme, state)} `;
  const word = state !== "running" ? state : `${run.note ? "sent to" : "started in"} the background`;
  const blocks: Block[] =
    state === "running" && status
      ? [
          { prefix: icon, text: activityOf(status).text, colour: "accent" },
          { prefix: "  ", text: facts, colour: "dim" },
        ]
      : [{ prefix: `${icon}${theme.fg(STATE_COLOURS[state], word)} `, text: facts, colour: "dim" }];
  if (expanded) blocks.push(...historyRows(run, theme));
  if (state === "running" && run.history) {
    const leave = `${theme.fg("dim", BACKGROUND_KEY)} ${theme.fg("muted", "to send to the background")}`;
    blocks.push({ prefix: `  ${leave}${expanded ? "" : `${theme.fg("muted", ",")} ${expandHint}`}` });
  }
  if (run.error) blocks.push(errorRow(run.error, options));
  if (run.changes) {
    const { files, credentialIn, branch } = run.changes;
    const where = credentialIn ? ", and held back for a credential" : ` on ${branch}`;
    blocks.push({ text: `${plural(files.length, "file")} changed${where}`, colour: "muted" });
  }
  for (const warning of run.warnings?.slice(0, expanded ? undefined : 1) ?? [])
    blocks.push({ text: warning, colour: "warning", wraps: expanded });
  return [...blocks, ...outputRows(run, options)];
}

function errorRow({ code, message }: NonNullable<RunStatus["error"]>, { expanded }: RowOptions): Block {
  if (code === "NEEDS_INPUT") return { text: clip(message, TEXT_LIMIT), colour: "warning", wraps: true };
  if (code === "CANCELLED")
    return { text: "Cancelled. Continue, in /subagents, goes on from its last turn.", colour: "muted" };
  return { text: clip(`${code}: ${message}`, TEXT_LIMIT), colour: "error", wraps: expanded };
}

/** The run's answer, or the last text that it wrote. */
function outputRows(run: RowDetails, options: RowOptions): Block[] {
  const { expanded, expandHint } = options;
  const blocks: Block[] = [];
  const output = clip(run.state === "completed" ? valueText(run.value) : (run.partial ?? ""), TEXT_LIMIT).trim();
  const markdown = expanded && typeof run.value === "string" ? options.markdown : undefined;
  if (output && run.error?.code !== "NEEDS_INPUT")
    blocks.push({ text: output, colour: "toolOutput", wraps: expanded, markdown });
  if (!expanded && (output.length > 60 || output.includes("\n"))) blocks.push({ prefix: expandHint });
  return blocks;
}

function historyRows({ history = [] }: RowDetails, theme: Theme): Block[] {
  return history
    .slice(-CALLS_SHOWN)
    .map(({ state, text }) => ({ prefix: `  ${stateIcon(theme, state)} `, text, colour: "muted" }));
}

export function followUpRows(notices: Notice[], { theme, expanded }: RowOptions): Block[] {
  return notices.flatMap(({ state, name, detail, question, text }): Block[] => [
    {
      prefix: `${stateIcon(theme, question ? "needs answer" : state)} ${theme.bold(nameOf({ label: name }))} `,
      text: detail,
      colour: "muted",
      wraps: true,
    },
    ...(question ? [{ prefix: "  ", text: question, colour: "warning" as const, wraps: true }] : []),
    ...(expanded ? [{ prefix: "  ", text, colour: "dim" as const, wraps: true }] : []),
  ]);
}

function listRows(entries: (RunSummary | { omitted: number })[], { theme, expanded, expandHint }: RowOptions): Block[] {
  const runs = entries.filter((entry) => "state" in entry);
  const total = entries.reduce((sum, entry) => sum + ("omitted" in entry ? entry.omitted : 1), 0);
  const shown = runs.slice(-RUNS_SHOWN[expanded ? "expanded" : "compact"]);
  return [
    {
      text: `${plural(total, "run")}, ${runs.filter(({ state }) => state === "running").length} running`,
      colour: "muted",
    },
    ...shown.map(
      (run): Block => ({ prefix: `${stateIcon(theme, shownState(run))} `, text: rowOf(run), colour: "toolOutput" }),
    ),
    ...(!expanded && shown.length < runs.length ? [{ prefix: expandHint }] : []),
  ];
}
