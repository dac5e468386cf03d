import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import { tokensOf } from "../../shapes/record.ts";
import type { DescribedRun } from "../../shapes/views.ts";
import { nameOf } from "../../shapes/views.ts";
import { plain } from "../../text/plain.ts";
import { clip, dollars } from "../../text/wording.ts";
import { activityOf, elapsed, roleOf, STATE_COLOURS, TEXT_LIMIT, valueText } from "../format.ts";

const MOST_TOOLS = 256;
const CALL_MARKS = { running: "…", completed: "✓", failed: "✗" };
export const FIELD_WIDTH = 12;

export interface Field {
  name: string;
  text: string;
  colour?: ThemeColor;
}

export function fieldsOf(run: DescribedRun): Field[] {
  const { state, accounting, toolCalls } = run.progress;
  const { input, output, cacheRead, cacheWrite } = accounting;
  const { changes } = run;
  const activity = run.state === "running" ? activityOf(run) : undefined;
  const time = (at: number | undefined): string | undefined =>
    at === undefined ? undefined : (new Date(at).toJSON() ?? undefined);
  const fields: [name: string, text: string | false | undefined, colour?: ThemeColor][] = [
    ["ID", run.id],
    ["Label", nameOf(run)],
    ["Activity", activity?.text, activity?.needsUser ? "warning" : undefined],
    ["State", `${run.state} (${run.mode})`, STATE_COLOURS[run.state]],
    [
      "Model",
      state.model && `${state.model.provider}/${state.model.model}${state.thinking ? `:${state.thinking}` : ""}`,
    ],
    ["Role", roleOf(run)],
    ["Worker", run.worker],
    ["Tools", state.tools.slice(0, MOST_TOOLS).join(", ")],
    ["Attempts", run.attempts > 1 && String(run.attempts)],
    ["Duration", elapsed(run)],
    [
      "Tokens",
      `${tokensOf(accounting)} (${input} in, ${output} out, ${cacheRead} cache read, ${cacheWrite} cache write)`,
    ],
    ["Cost", dollars(accounting.cost) + (accounting.estimated ? " (partly estimated)" : "")],
    ["Error", run.error && `${run.error.code}: ${run.error.message}`, "error"],
    ["Warnings", run.warnings?.join("\n"), "warning"],
    ["Started", time(run.startedAt)],
    ["Finished", time(run.finishedAt)],
    ["Retry of", run.retryOf],
    ["Continues", run.continues],
    ["Prompt", run.prompt ?? "The request is missing or damaged.", run.prompt === undefined ? "error" : undefined],
    ["Worktree", run.worktree?.path],
    ["Branch", (changes ?? run.worktree)?.branch],
    ["Changes", changes && [changes.applied ? "applied" : "not applied", ...changes.files].join("\n")],
    ["Tool calls", toolCalls.map(({ name, state }) => `${name} ${CALL_MARKS[state]}`).join(", ")],
    ["Undelivered", run.undelivered?.join("\n"), "warning"],
    ["Partial", run.partial],
    ["Value", run.state === "completed" && (valueText(run.value) || "(empty)")],
  ];
  return fields.flatMap(([name, text, colour]) => (text ? [{ name, text: clip(text, TEXT_LIMIT), colour }] : []));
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
