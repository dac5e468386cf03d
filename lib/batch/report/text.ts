import { flagsText } from "../../domain/changes/flags.ts";
import { oneLine } from "../../shared/text/plain.ts";
import { pastable } from "../../shared/text/shell.ts";
import { clip, dollars, plural } from "../../shared/text/wording.ts";
import { costPartsText, findingsOf, unstoredText } from "./findings.ts";
import { STANDING_TITLE, standingRows } from "./standing.ts";
import type { Key, Report, TaskFacts } from "./types.ts";

/** How many failure groups and findings, shared files, and tasks' names to show. */
const LIMITS = { top: { items: 3, files: 1, names: 3 }, whole: { items: 50, files: 10, names: 10 } };

/** `file` is the results file's absolute path, if it has one. */
export function totalsText(report: Report, tasks: TaskFacts[], file: string | undefined): string {
  const { tasks: all, completed, failed, running, left, cost, unapplied } = report.totals;
  const open = [running > 0 && `${running} running`, left > 0 && `${left} left`].filter(Boolean);
  const apply = file ? ` To take them: ${pastable(["subagents", "apply", "--from", file])}` : "";
  return [
    `${[`${completed} of ${all} completed`, `${failed} failed`, ...open].join(", ")}, for ${dollars(cost)}.`,
    costPartsText(report),
    unstoredText(tasks),
    unapplied > 0 && `${plural(unapplied, "task")} left changes.${apply}`,
  ]
    .filter(Boolean)
    .join("\n");
}

/** The report's sections, each as a paragraph. A batch's closing summary shows the top. */
export function sectionsText(report: Report, tasks: TaskFacts[], extent: keyof typeof LIMITS): string[] {
  const { items, files, names } = LIMITS[extent];
  const labels = new Map(tasks.map(({ key, label }) => [key, clip(oneLine(label), 60)]));
  const named = (keys: Key[]): string =>
    keys
      .slice(0, names)
      .map((key) => labels.get(key))
      .join(", ") + (keys.length > names ? `, and ${keys.length - names} more` : "");
  const section = (title: string, lines: string[]): string[] => {
    const rest = lines.length > items ? [`And ${lines.length - items} more.`] : [];
    return lines.length > 0 ? [[title, ...lines.slice(0, items), ...rest].join("\n  ")] : [];
  };
  const failures = report.failures.map(({ code, keys, reason, next }) =>
    [`${keys.length} × ${code}: ${reason}`, `Tasks: ${named(keys)}`, ...(next ? [`Next: ${next}`] : [])].join("\n    "),
  );
  const flagged = report.flagged.map(
    ({ key, flags }) => `${labels.get(key)} is flagged, so "apply --from" needs --include-flagged: ${flagsText(flags)}`,
  );
  const findings = findingsOf(report, files).map(({ text, keys }) => `${oneLine(text)}: ${named(keys)}`);
  const models = report.models.map(
    ({ model, attempts, passed, cost }) =>
      `${model}: ${passed} of ${attempts} passed (${Math.round((100 * passed) / attempts)}%), for ${dollars(cost)}${passed > 0 ? `, or ${dollars(cost / passed)} a pass` : ""}`,
  );
  const rows = extent === "whole" ? standingRows(report, tasks) : [];
  const width = Math.max(...rows.map(({ title }) => title.length));
  const standing = rows.map(({ title, keys, needsAttention }) =>
    `${title.padEnd(width)} ${String(keys.length).padStart(5)}  ${needsAttention ? named(keys) : ""}`.trimEnd(),
  );
  const refused = new Set(report.standing.refused);
  const refusals = tasks
    .filter(({ key }) => refused.has(key))
    .map(({ key, refusal = "" }) => `${labels.get(key)}: ${shortened(refusal)}`);
  return [
    ...section("Running:", report.running.length > 0 ? [named(report.running)] : []),
    ...section(`${STANDING_TITLE}:`, standing),
    ...section("Failures:", failures),
    ...section("Why apply refused them:", refusals),
    ...section("Worth a look:", [...flagged, ...findings]),
    ...section("Models:", models.length > 1 ? models : []),
  ];
}

/** A message begins with what failed, and a command's output ends with why, apart from any stack trace. */
function shortened(whole: string): string {
  const message = oneLine(whole.replace(/^\s+at .*/gm, ""));
  return message.length > 300 ? `${message.slice(0, 120)} … ${message.slice(-170)}`.toWellFormed() : message;
}
