import { count, dollars, duration, plural } from "../../text/wording.ts";
import { FLAGGED_TITLE, findingsOf } from "../findings.ts";
import { STANDING_TITLE, standingRows } from "../standing.ts";
import type { Key, PageData } from "../types.ts";
import { charts } from "./charts.ts";
import { command, h, section } from "./dom.ts";
import { TaskDialog } from "./task-dialog.ts";
import { TaskTable } from "./task-table.ts";

const MOST_GROUPS = 20;

const { title, report, tasks, abridged }: PageData = JSON.parse(document.getElementById("data")?.textContent ?? "");
const table: TaskTable = new TaskTable(tasks, (task) => dialog.open(task));
const dialog = new TaskDialog(tasks, table);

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
function showing(text: string, keys: Key[]): HTMLElement {
  return h("button", { className: "link", onclick: () => table.showOnly(text, keys) }, text);
}

function standing(): HTMLElement | false {
  const items = standingRows(report, tasks)
    .filter(({ keys }) => keys.length > 0)
    .map(({ title, keys }) => h("li", {}, showing(`${title}: ${keys.length}`, keys)));
  return items.length > 0 && section(STANDING_TITLE, h("ul", {}, ...items));
}

function failures(): HTMLElement | false {
  const groups = report.failures
    .slice(0, MOST_GROUPS)
    .map(({ code, keys, example, next }) =>
      h(
        "div",
        { className: "group" },
        showing(`${keys.length} × ${code}`, keys),
        h("pre", {}, example.message),
        command(next),
      ),
    );
  const rest = report.failures.slice(MOST_GROUPS);
  return (
    groups.length > 0 &&
    section(
      "Failures",
      ...groups,
      rest.length > 0 &&
        showing(
          plural(rest.length, "rarer cause"),
          rest.flatMap(({ keys }) => keys),
        ),
    )
  );
}

function flagged(): HTMLElement | false {
  const all = report.flagged.flatMap(({ key, flags }) => flags.map(({ reason }) => ({ key, reason })));
  const items = [...Map.groupBy(all, ({ reason }) => reason)].map(([reason, own]) => {
    const keys = [...new Set(own.map(({ key }) => key))];
    return h("li", {}, showing(`In ${plural(keys.length, "task")}, a file ${reason}`, keys));
  });
  return items.length > 0 && section(FLAGGED_TITLE, h("ul", {}, ...items));
}

function findings(): HTMLElement | false {
  const items = findingsOf(report, 5).map(({ text, keys }) => h("li", {}, showing(text, keys)));
  return items.length > 0 && section("Worth a look", h("ul", {}, ...items));
}

function models(): HTMLElement | false {
  const row = (tag: "th" | "td", ...cells: string[]): HTMLElement =>
    h("tr", {}, ...cells.map((cell) => h(tag, {}, cell)));
  const rows = report.models.map(({ model, attempts, passed, cost }) =>
    row("td", model, `${passed} of ${attempts}`, dollars(cost), passed > 0 ? dollars(cost / passed) : ""),
  );
  return (
    rows.length > 1 && section("Models", h("table", {}, row("th", "Model", "Passed", "Cost", "For each pass"), ...rows))
  );
}

document.title = `Batch report: ${title}`;
document.body.append(
  h(
    "main",
    {},
    h("h1", {}, title),
    totals(),
    h("div", { className: "columns" }, ...charts(tasks, (task) => dialog.open(task))),
    h("div", { className: "columns" }, failures(), h("div", {}, standing(), flagged(), findings(), models())),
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
