import type { Theme } from "@earendil-works/pi-coding-agent";
import type { RunStatus, RunSummary } from "../../domain/record.ts";
import type { Notice, RunDetail } from "../../domain/views.ts";
import { nameOf, shortId } from "../../domain/views.ts";
import { clip, plural } from "../../text/wording.ts";
import { activityOf, rowOf, STATE_COLOURS, stateIcon, TEXT_LIMIT, usageOf, valueText } from "../format.ts";
import type { Block } from "../layout.ts";

const RUNS_SHOWN = { compact: 3, expanded: 50 };

export interface RowOptions {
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
  const run = answer as Partial<RunDetail> & Pick<RunDetail, "id">;
  if (!run.state)
    return [{ prefix: `${stateIcon(theme, "completed")} `, text: "queued for its next turn", colour: "muted" }];

  const status = run.progress ? (run as RunStatus) : undefined;
  const word = run.state !== "running" ? run.state : status ? activityOf(status).text : "started in the background";
  const blocks: Block[] = [
    {
      prefix: `${stateIcon(theme, run.state)} ${theme.fg(STATE_COLOURS[run.state], nameOf({ label: word }))} `,
      text: [shortId(run.id), status && usageOf(status)].filter(Boolean).join(" · "),
      colour: "dim",
    },
  ];
  if (run.error)
    blocks.push({
      text: clip(`${run.error.code}: ${run.error.message}`, TEXT_LIMIT),
      colour: "error",
      wraps: expanded,
    });
  if (run.changes)
    blocks.push({
      text: `${plural(run.changes.files.length, "file")} changed${run.changes.credentialIn ? ", and held back for a credential" : ` on ${run.changes.branch}`}`,
      colour: "muted",
    });
  for (const warning of run.warnings?.slice(0, expanded ? undefined : 1) ?? [])
    blocks.push({ text: warning, colour: "warning", wraps: expanded });

  const output = clip(run.state === "completed" ? valueText(run.value) : (run.partial ?? ""), TEXT_LIMIT).trim();
  if (output) blocks.push({ text: output, colour: "toolOutput", wraps: expanded });
  if (!expanded && (output.length > 60 || output.includes("\n"))) blocks.push({ prefix: expandHint });
  return blocks;
}

export function followUpRows(notices: Notice[], { theme, expanded }: RowOptions): Block[] {
  return notices.flatMap(({ state, name, detail, text }): Block[] => [
    {
      prefix: `${stateIcon(theme, state)} ${theme.bold(nameOf({ label: name }))} `,
      text: detail,
      colour: "muted",
    },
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
      (run): Block => ({ prefix: `${stateIcon(theme, run.state)} `, text: rowOf(run), colour: "toolOutput" }),
    ),
    ...(!expanded && shown.length < runs.length ? [{ prefix: expandHint }] : []),
  ];
}
