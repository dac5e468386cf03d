import { clip, count, dollars, duration, plural } from "../../../shared/text/wording.ts";
import { costPartsText, findingsOf, unstoredText } from "../findings.ts";
import { STANDING_TITLE, standingRows } from "../standing.ts";
import type { Key, PageData, TaskFacts } from "../types.ts";
import { go, onView } from "./address.ts";
import { charts } from "./charts.ts";
import { command, h, section } from "./dom.ts";
import { TaskDialog } from "./task-dialog.ts";
import { flagsOf, type Group, TaskTable } from "./task-table.ts";
import { Ticks } from "./ticks.ts";

const MOST_GROUPS = 20;
const MOST_FLAGGED = 10;

const { id, title, report, tasks, abridged }: PageData = JSON.parse(document.getElementById("data")?.textContent ?? "");
const ticks = new Ticks(tasks, id);
const table = new TaskTable(tasks, ticks);
const dialog = new TaskDialog(tasks, table, ticks);
/** By their names in the address. */
const groups = new Map<string | undefined, Group>();

function totals(): HTMLElement {
  const { tasks: all, completed, failed, running, left, cost, tokens } = report.totals;
  const timed = tasks.filter(({ finishedAt }) => finishedAt);
  const span =
    timed.reduce((last, { finishedAt = 0 }) => Math.max(last, finishedAt), 0) -
    timed.reduce((first, { startedAt = 0 }) => Math.min(first, startedAt), Infinity);
  const figures: [name: string, value: string | false][] = [
    ["tasks", `${all}`],
    ["completed", `${completed}`],
    ["failed", `${failed}`],
    ["running", running > 0 && `${running}`],
    ["left", left > 0 && `${left}`],
    ["cost", dollars(cost)],
    ["tokens", count(tokens)],
    ["time", span > 0 && duration(span)],
  ];
  return h(
    "div",
    { className: "totals" },
    ...figures.map(
      ([name, value]) => value && h("div", {}, h("b", { className: value === "0" ? "" : name }, value), name),
    ),
  );
}

/** A link that narrows the table to these tasks. */
function showing(title: string, keys: Key[], only = title): HTMLElement {
  groups.set(only, { title, keys });
  return h("button", { className: "link", onclick: () => go({ only, search: undefined }) }, title);
}

function note(text: string | undefined, className = "muted"): HTMLElement | false {
  return !!text && h("p", { className }, text);
}

function standing(): HTMLElement | false {
  const items = [{ title: "Running", keys: report.running }, ...standingRows(report, tasks)]
    .filter(({ keys }) => keys.length > 0)
    .map(({ title, keys }) => h("li", {}, showing(`${title}: ${keys.length}`, keys)));
  return items.length > 0 && section(STANDING_TITLE, h("ul", {}, ...items));
}

function failures(): HTMLElement | false {
  const shown = report.failures
    .slice(0, MOST_GROUPS)
    .map(({ code, keys, reason, next }, at) =>
      h(
        "div",
        { className: "group" },
        showing(`${keys.length} × ${code}`, keys, `failure-${at + 1}`),
        h("pre", {}, reason),
        next && command(next),
      ),
    );
  const rest = report.failures.slice(MOST_GROUPS);
  return (
    shown.length > 0 &&
    section(
      "Failures",
      ...shown,
      rest.length > 0 &&
        showing(
          plural(rest.length, "rarer cause"),
          rest.flatMap(({ keys }) => keys),
        ),
    )
  );
}

function findings(): HTMLElement | false {
  const keys = report.flagged.map(({ key }) => key);
  const flagged = tasks.filter(({ key, flags }) => flags && keys.includes(key));
  const items = [
    ...flagged
      .slice(0, MOST_FLAGGED)
      .map((task) =>
        h(
          "li",
          {},
          h("button", { className: "link", onclick: () => open(task) }, clip(task.label, 60)),
          h("span", { className: "flagged" }, " is flagged: "),
          clip(flagsOf(task) ?? ""),
        ),
      ),
    keys.length > MOST_FLAGGED && h("li", {}, showing(`All ${keys.length} flagged tasks`, keys)),
    ...findingsOf(report, 5).map((finding) => h("li", {}, showing(finding.text, finding.keys))),
  ];
  return items.some(Boolean) && section("Worth a look", h("ul", {}, ...items));
}

function open({ key }: TaskFacts): void {
  go({ task: String(key) });
}

function models(): HTMLElement | false {
  const row = (tag: "th" | "td", ...cells: string[]): HTMLElement =>
    h("tr", {}, ...cells.map((cell) => h(tag, {}, cell)));
  const rows = report.models.map(({ model, attempts, passed, cost }) =>
    row("td", model, `${passed} of ${attempts}`, dollars(cost), passed > 0 ? dollars(cost / passed) : ""),
  );
  return (
    rows.length > 1 &&
    section(
      "Models",
      h("table", { className: "models" }, row("th", "Model", "Passed", "Cost", "For each pass"), ...rows),
    )
  );
}

document.title = `Batch report: ${title}`;
document.body.append(
  h(
    "main",
    {},
    h("h1", {}, title),
    totals(),
    note(costPartsText(report)),
    note(unstoredText(tasks), "flagged"),
    h("div", { className: "columns" }, ...charts(tasks, open)),
    h("div", { className: "columns" }, failures(), h("div", {}, findings(), standing(), models())),
    table.element,
    abridged > 0 &&
      h(
        "p",
        { className: "muted" },
        `To keep this page small, some detail of ${plural(abridged, "task")} is left out. Each says what.`,
      ),
  ),
  dialog.element,
);
onView(({ task, only, search = "" }) => {
  table.filter(search, groups.get(only));
  dialog.show(task);
});
