import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import type { MarkdownTheme } from "@earendil-works/pi-tui";
import { changeStateOf } from "../../../domain/changes/applied.ts";
import { flagText } from "../../../domain/changes/flags.ts";
import { tokensOf } from "../../../domain/record.ts";
import type { DescribedRun } from "../../../domain/views.ts";
import { nameOf } from "../../../domain/views.ts";
import { plain } from "../../../shared/text/plain.ts";
import { clip, dollars } from "../../../shared/text/wording.ts";
import {
  activityOf,
  elapsed,
  roleOf,
  STATE_COLOURS,
  shownState,
  stateIcon,
  TEXT_LIMIT,
  usageOf,
  valueText,
} from "../format.ts";
import type { Block, Kit } from "../layout.ts";

const RESULT_LIMIT = 20_000;
const CHANGE_STATES = {
  unapplied: "not applied",
  applied: "applied",
  committed: "committed to a branch",
  discarded: "discarded",
};
const MOST_TOOLS = 256;
const CALL_MARKS = { running: "…", completed: "✓", failed: "✗" };
const FIELD_WIDTH = 12;
const PROGRESS_FIELDS = ["Activity", "Tool calls", "Warnings", "Model", "Prompt"];
const OUTCOME_FIELDS = ["Question", "Error", "Verified by", "Flags", "Warnings", "Changes", "Ignored", "Partial"];

interface Field {
  name: string;
  text: string;
  colour?: ThemeColor;
}

function fieldsOf(run: DescribedRun): Field[] {
  const { state, accounting, toolCalls } = run.progress;
  const { input, output, cacheRead, cacheWrite } = accounting;
  const { changes, changeState = changeStateOf(run) } = run;
  const activity = run.state === "running" ? activityOf(run) : undefined;
  const time = (at: number | undefined): string | undefined =>
    at === undefined ? undefined : (new Date(at).toJSON() ?? undefined);
  const fields: [name: string, text: string | false | undefined, colour?: ThemeColor][] = [
    ["ID", run.id],
    ["Label", run.label && nameOf(run)],
    ["Activity", activity?.text, activity?.needsUser ? "warning" : undefined],
    ["State", `${shownState(run)} (${run.detached ? "detached" : run.mode})`, STATE_COLOURS[shownState(run)]],
    [
      "Model",
      state.model && `${state.model.provider}/${state.model.model}${state.thinking ? `:${state.thinking}` : ""}`,
    ],
    ["Role", roleOf(run)],
    ["Worker", run.worker],
    ["Sandbox", run.sandbox && (run.sandbox.network ? "on" : "on, with no network")],
    ["Tools", state.tools.slice(0, MOST_TOOLS).join(", ")],
    ["Attempts", run.attempts > 1 && String(run.attempts)],
    ["Duration", elapsed(run)],
    [
      "Tokens",
      `${tokensOf(accounting)} (${input} in, ${output} out, ${cacheRead} cache read, ${cacheWrite} cache write)`,
    ],
    ["Cost", dollars(accounting.cost) + (accounting.estimated ? " (partly estimated)" : "")],
    run.error?.code === "NEEDS_INPUT"
      ? ["Question", run.error.message, "warning"]
      : ["Error", run.error && `${run.error.code}: ${run.error.message}`, "error"],
    ["Verified by", run.verifiedBy],
    ["Flags", run.flags?.map(flagText).join("\n"), "warning"],
    ["Warnings", run.warnings?.join("\n"), "warning"],
    ["Started", time(run.startedAt)],
    ["Finished", time(run.finishedAt)],
    ["Retry of", run.retryOf],
    ["Continues", run.continues],
    ["Repairs", run.repairs],
    ["Successor", run.successor],
    ["Replaced by", run.replacedBy === run.successor ? undefined : run.replacedBy],
    ["Parent", run.parent],
    ["Batch", run.batch],
    ["Prompt", run.prompt ?? "The request is missing or damaged.", run.prompt === undefined ? "error" : undefined],
    ["Worktree", run.worktree?.path],
    ["Branch", !changes?.credentialIn && (changes ?? run.worktree)?.branch],
    ["Changes", changeState !== "none" && [CHANGE_STATES[changeState], ...(changes?.files ?? [])].join("\n")],
    ["Ignored", run.ignoredFiles && [`kept in ${run.ignoredFiles.directory}`, ...run.ignoredFiles.files].join("\n")],
    ["Tool calls", toolCalls.map(({ name, state }) => `${name} ${CALL_MARKS[state]}`).join(", ")],
    ["Undelivered", run.undelivered?.join("\n"), "warning"],
    ["Partial", run.error?.code !== "NEEDS_INPUT" && run.partial],
    ["Value", run.state === "completed" && (valueText(run.value) || "(empty)")],
  ];
  return fields.flatMap(([name, text, colour]) => (text ? [{ name, text: clip(text, TEXT_LIMIT), colour }] : []));
}

/** A run's detail view. It leads with what the run is doing, or with its outcome, and has the other fields below. */
export function detailBlocks({ theme }: Kit, run: DescribedRun, markdown?: MarkdownTheme): Block[] {
  const fields = fieldsOf(run);
  const blockOf = ({ name, text, colour }: Field): Block => ({
    prefix: theme.fg("muted", name.padEnd(FIELD_WIDTH)),
    text,
    colour,
    wraps: true,
  });
  const leading = run.state === "running" ? PROGRESS_FIELDS : OUTCOME_FIELDS;
  const value = clip(valueText(run.value), RESULT_LIMIT);
  const result = typeof run.value === "string" ? value : `\`\`\`json\n${value}\n\`\`\``;
  return [
    {
      prefix: `${stateIcon(theme, shownState(run))} ${theme.fg(STATE_COLOURS[shownState(run)], shownState(run))} `,
      text: usageOf(run),
      colour: "dim",
    },
    ...leading
      .flatMap((name) => fields.filter((field) => field.name === name))
      .map((field) =>
        blockOf(
          field.name === "Changes"
            ? { ...field, text: clip(field.text.replace("\n", ": ").replaceAll("\n", ", ")) }
            : field,
        ),
      ),
    ...(run.state === "completed" ? [{}, { text: result, markdown, wraps: true }] : []),
    {},
    ...fields.filter(({ name }) => !leading.includes(name) && name !== "Value").map(blockOf),
  ];
}

/** The same fields without a theme, for dialogs and pipes. */
export function detailText(run: DescribedRun): string {
  const indented = (text: string): string =>
    plain(text)
      .trimEnd()
      .replaceAll("\n", `\n${" ".repeat(FIELD_WIDTH)}`);
  return fieldsOf(run)
    .map(({ name, text }) => name.padEnd(FIELD_WIDTH) + indented(text))
    .join("\n");
}
