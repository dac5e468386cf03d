import { clip, dollars, duration } from "../../text/wording.ts";
import type { Key, TaskFacts } from "../types.ts";
import { command, h, section } from "./dom.ts";

const PAGE = 200;

const sum = ({ files }: TaskFacts, kind: "added" | "removed"): number =>
  files.reduce((all, file) => all + file[kind], 0);
const timeOf = ({ startedAt = 0, finishedAt = startedAt }: TaskFacts): number => finishedAt - startedAt;
const noteOf = (task: TaskFacts): string =>
  task.error?.message ?? (task.isUnchanged ? "changed nothing" : task.files.map(({ path }) => path).join(", "));

function stateOf({ state, changes, flags }: TaskFacts): string {
  if (changes && changes !== "unapplied") return changes;
  return flags ? "flagged" : state;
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

/** The tasks, which can be searched, sorted and ticked. */
export class TaskTable {
  readonly element: HTMLElement;
  /** Those that match, in the order shown. */
  matches: TaskFacts[] = [];
  readonly #tasks: TaskFacts[];
  readonly #open: (task: TaskFacts) => void;
  readonly #ticked = new Set<TaskFacts>();
  readonly #search = h("input", {
    type: "search",
    placeholder: "Search tasks, files and errors",
    ariaLabel: "Search",
    oninput: () => this.#match(),
  });
  readonly #narrowed = h("button", { hidden: true, onclick: () => this.showOnly("", undefined) });
  readonly #table = h("table", { className: "tasks" });
  readonly #more = h("button", { onclick: () => this.#render(this.#shown + PAGE) });
  readonly #apply = h("div", { className: "apply" });
  #only: Set<Key> | undefined;
  #sort: { column?: string; sign: number } = { sign: 1 };
  #shown = PAGE;

  constructor(tasks: TaskFacts[], open: (task: TaskFacts) => void) {
    [this.#tasks, this.#open] = [tasks, open];
    this.element = section(
      "Tasks",
      h("div", { className: "bar" }, this.#search, this.#narrowed),
      this.#table,
      this.#more,
      this.#apply,
    );
    this.#match();
  }

  showOnly(name: string, keys: Key[] | undefined): void {
    this.#only = keys && new Set(keys);
    Object.assign(this.#narrowed, { hidden: !keys, textContent: `${name} ✕` });
    this.#match();
    this.element.scrollIntoView();
  }

  /** A box that ticks those of the tasks that have changes to apply. False if none has. A flagged task is ticked singly. */
  checkbox(tasks: TaskFacts[]): HTMLInputElement | false {
    const some = tasks.filter(
      ({ changes, state, flags }) => changes === "unapplied" && state === "completed" && (!flags || tasks.length === 1),
    );
    const box = h("input", {
      type: "checkbox",
      ariaLabel: "Apply",
      checked: some.every((task) => this.#ticked.has(task)),
      onclick: (event) => event.stopPropagation(),
    });
    box.onchange = () => {
      for (const task of some) this.#ticked[box.checked ? "add" : "delete"](task);
      this.#render(this.#shown);
    };
    return some.length > 0 && box;
  }

  #match(): void {
    const words = this.#search.value.toLowerCase().split(" ").filter(Boolean);
    const textOf = (task: TaskFacts): string =>
      `${task.label} ${task.key} ${task.id} ${task.state} ${task.error?.code ?? ""} ${noteOf(task)}`.toLowerCase();
    this.matches = this.#tasks.filter(
      (task) => (this.#only?.has(task.key) ?? true) && words.every((word) => textOf(task).includes(word)),
    );
    const [value] = COLUMNS[this.#sort.column ?? ""] ?? [];
    if (value)
      this.matches.sort((a, b) => this.#sort.sign * (Number(value(a) > value(b)) - Number(value(a) < value(b))));
    this.#render(PAGE);
  }

  #render(shown: number): void {
    this.#shown = shown;
    const headings = Object.keys(COLUMNS).map((column) => {
      const sign = this.#sort.column === column ? this.#sort.sign : 0;
      const onclick = (): void => {
        this.#sort = { column, sign: -sign || -1 };
        this.#match();
      };
      return h("th", {}, h("button", { className: "link", onclick }, column + ["\u00a0▼", "", "\u00a0▲"][sign + 1]));
    });
    const rows = this.matches.slice(0, shown).map((task) => {
      const cells = Object.values(COLUMNS).map(([value, text = value], at) =>
        h(
          "td",
          { className: at === 1 ? task.state : "" },
          at === 0 ? h("button", { className: "link" }, task.label) : String(text(task)),
        ),
      );
      return h("tr", { onclick: () => this.#open(task) }, h("td", {}, this.checkbox([task])), ...cells);
    });
    this.#table.replaceChildren(
      h("thead", {}, h("tr", {}, h("th", {}, this.checkbox(this.matches)), ...headings)),
      h("tbody", {}, ...rows),
    );
    Object.assign(this.#more, {
      hidden: this.matches.length <= shown,
      textContent: `Show more (${shown} of ${this.matches.length})`,
    });
    // The input's order, which is the order of merging. Thousands of runs need more of an ID to tell them apart.
    const ids = this.#tasks
      .filter((task) => this.#ticked.has(task))
      .map(({ id }) => id?.slice(0, this.#tasks.length > 1000 ? 13 : 8));
    this.#apply.replaceChildren(ids.length > 0 ? command(`subagents apply ${ids.join(" ")}`) : "");
  }
}
