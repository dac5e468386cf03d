import { clip, dollars, duration } from "../../../shared/text/wording.ts";
import type { Key, TaskFacts } from "../types.ts";
import { go } from "./address.ts";
import { h, section } from "./dom.ts";
import type { Ticks } from "./ticks.ts";

const PAGE = 200;
const ARROWS: Record<string, number> = { ArrowDown: 1, ArrowUp: -1 };

/** Some tasks to which the table can be narrowed. */
export interface Group {
  title: string;
  keys: Key[];
}

const sum = ({ files }: TaskFacts, kind: "added" | "removed"): number =>
  files.reduce((all, file) => all + file[kind], 0);
const timeOf = ({ startedAt = 0, finishedAt = startedAt }: TaskFacts): number => finishedAt - startedAt;
const pathsOf = ({ files }: TaskFacts): string => files.map(({ path }) => path).join(", ");
export const flagsOf = ({ flags }: TaskFacts): string | undefined =>
  flags?.map(({ file, reason }) => `${file} ${reason}`).join(", ");
const noteOf = (task: TaskFacts): string =>
  task.reason ?? flagsOf(task) ?? (task.isUnchanged ? "changed nothing" : pathsOf(task));

export function stateOf({ state, changes, flags, refusal }: TaskFacts): string {
  const outcome = refusal === undefined ? state : "refused";
  const name = changes && changes !== "unapplied" ? changes : outcome;
  if (!flags) return name;
  return name === "completed" ? "flagged" : `${name}, flagged`;
}

function searchTextOf(task: TaskFacts): string {
  const { label, key, id, state, error, refusal, model, others } = task;
  const ofOthers = others.flatMap((run) => [run.id, run.model]);
  return [label, key, id, state, stateOf(task), error?.code, error?.message, refusal, model]
    .concat(noteOf(task), flagsOf(task), pathsOf(task), ofOthers)
    .join(" ")
    .toLowerCase();
}

/** For each column, the value to sort by and the text to show. */
const COLUMNS: Record<string, [value: (task: TaskFacts) => string | number, text?: (task: TaskFacts) => string]> = {
  Task: [({ label }) => label],
  State: [stateOf],
  Cost: [({ cost }) => cost, ({ cost }) => dollars(cost)],
  Time: [timeOf, (task) => (task.finishedAt ? duration(timeOf(task)) : "")],
  Lines: [
    (task) => sum(task, "added") + sum(task, "removed"),
    (task) => (task.files.length > 0 ? `+${sum(task, "added")} −${sum(task, "removed")}` : ""),
  ],
  "Files or reason": [noteOf, (task) => clip(noteOf(task), 200)],
};

/** The tasks, which can be searched, sorted and ticked. Tab stops in one row only, and the arrows move among them. */
export class TaskTable {
  readonly element: HTMLElement;
  /** Those that match, in the order shown. */
  matches: TaskFacts[] = [];
  readonly #tasks: TaskFacts[];
  readonly #ticks: Ticks;
  readonly #search: HTMLInputElement = h("input", {
    type: "search",
    placeholder: "Search tasks, files, errors, models and states",
    ariaLabel: "Search",
    oninput: () => go({ search: this.#search.value }, "replaceState"),
  });
  readonly #narrowed = h("button", { hidden: true, onclick: () => go({ only: undefined }) });
  readonly #table = h("table", { className: "tasks" });
  readonly #more = h("button", { onclick: () => this.#render(this.#rows.length + PAGE) });
  #rows: HTMLElement[] = [];
  #filter: { search: string; group: Group | undefined } | undefined;
  #sort: { column?: string; sign: number } = { sign: 1 };

  constructor(tasks: TaskFacts[], ticks: Ticks) {
    this.#tasks = tasks;
    this.#ticks = ticks;
    const bar = h("div", { className: "bar" }, this.#search, this.#narrowed);
    this.element = section("Tasks", bar, this.#table, ticks.element, this.#more);
  }

  filter(search: string, group: Group | undefined): void {
    if (search === this.#filter?.search && group === this.#filter.group) return;
    const isNewGroup = group && group !== this.#filter?.group;
    this.#filter = { search, group };
    this.#search.value = search;
    Object.assign(this.#narrowed, { hidden: !group, textContent: `✕ ${group?.title}` });
    this.#match();
    if (isNewGroup) this.element.scrollIntoView();
  }

  /** Moves the focus to the task's row, if it matches. */
  focus(task: TaskFacts | undefined): void {
    const at = task ? this.matches.indexOf(task) : -1;
    if (at >= this.#rows.length) this.#render(at + PAGE);
    this.#rows[at]?.querySelector("button")?.focus({ preventScroll: true });
    this.#rows[at]?.scrollIntoView({ block: "nearest" });
  }

  #match(): void {
    const words = this.#search.value.toLowerCase().split(" ").filter(Boolean);
    const only = this.#filter?.group && new Set(this.#filter.group.keys);
    this.matches = this.#tasks.filter(
      (task) => (only?.has(task.key) ?? true) && words.every((word) => searchTextOf(task).includes(word)),
    );
    const [value] = COLUMNS[this.#sort.column ?? ""] ?? [];
    if (value)
      this.matches.sort((a, b) => this.#sort.sign * (Number(value(a) > value(b)) - Number(value(a) < value(b))));
    this.#render(PAGE);
  }

  #render(shown: number): void {
    const headings = Object.keys(COLUMNS).map((column) => {
      const sign = this.#sort.column === column ? this.#sort.sign : 0;
      const onclick = (): void => {
        this.#sort = { column, sign: -sign || -1 };
        this.#match();
      };
      return h("th", {}, h("button", { className: "link", onclick }, column + ["\u00a0▼", "", "\u00a0▲"][sign + 1]));
    });
    this.#rows = this.matches.slice(0, shown).map((task, at) => this.#rowOf(task, at));
    // A flagged task is only ever ticked by itself.
    const unflagged = this.matches.filter(({ flags }) => !flags);
    this.#table.replaceChildren(
      h(
        "thead",
        {},
        h("tr", {}, h("th", {}, this.#ticks.checkbox(unflagged, "Apply all that are not flagged")), ...headings),
      ),
      h("tbody", {}, ...this.#rows),
    );
    this.#setTabStop(this.#rows[0]);
    Object.assign(this.#more, {
      hidden: this.matches.length <= shown,
      textContent: `Show more (${shown} of ${this.matches.length})`,
    });
  }

  #rowOf(task: TaskFacts, position: number): HTMLElement {
    const stateClass = task.flags || task.refusal !== undefined ? "flagged" : task.state;
    const cells = Object.values(COLUMNS).map(([value, text = value], at) =>
      h(
        "td",
        { className: at === 1 ? stateClass : "" },
        at === 0 ? h("button", { className: "link" }, task.label) : String(text(task)),
      ),
    );
    const row = h("tr", {}, h("td", {}, this.#ticks.checkbox([task], "Apply")), ...cells);
    row.onclick = () => go({ task: String(task.key) });
    row.onkeydown = (event) => {
      const step = ARROWS[event.key];
      if (!step) return;
      event.preventDefault();
      this.focus(this.matches[position + step]);
    };
    row.addEventListener("focusin", () => this.#setTabStop(row));
    return row;
  }

  #setTabStop(row: HTMLElement | undefined): void {
    for (const control of this.#table.querySelectorAll<HTMLElement>("tbody :is(input, button)"))
      control.tabIndex = row?.contains(control) ? 0 : -1;
  }
}
