import type { TaskFacts } from "../types.ts";
import { go } from "./address.ts";
import { h } from "./dom.ts";
import type { TaskTable } from "./task-table.ts";
import { taskView } from "./task-view.ts";
import type { Ticks } from "./ticks.ts";

const STEPS: Record<string, number> = { n: 1, j: 1, p: -1, k: -1 };
const MARKS = { completed: "✓ ", running: "… ", failed: "✗ ", stopped: "✗ " };

/** One task's detail, with keys that step through the table's tasks. */
export class TaskDialog {
  readonly element = h("dialog", { tabIndex: -1 });
  readonly #tasks: TaskFacts[];
  readonly #table: TaskTable;
  readonly #ticks: Ticks;
  /** A line of JSON for each task. Each is parsed only when its task is opened. */
  #details: string[] | undefined;
  #task: TaskFacts | undefined;

  constructor(tasks: TaskFacts[], table: TaskTable, ticks: Ticks) {
    this.#tasks = tasks;
    this.#table = table;
    this.#ticks = ticks;
    this.element.oncancel = () => go({ task: undefined });
    document.addEventListener("keydown", (event) => {
      const { key, ctrlKey, metaKey, altKey } = event;
      if (!this.element.open || ctrlKey || metaKey || altKey) return;
      if (key === "x") this.element.querySelector("input")?.click();
      else if (STEPS[key]) this.#step(STEPS[key]);
      else if (key === "Escape") {
        // A browser sends no `cancel` for a dialog that a link has opened.
        event.preventDefault();
        go({ task: undefined });
      }
    });
  }

  /** Opens the task with this key, or closes if there is none. */
  show(key: string | undefined): void {
    const before = this.#task;
    this.#task = key === undefined ? undefined : this.#tasks.find((task) => String(task.key) === key);
    if (this.#task) this.#open(this.#task);
    else if (before) {
      this.element.close();
      this.#table.focus(before);
    }
  }

  #open(task: TaskFacts): void {
    this.#details ??= document.getElementById("details")?.textContent?.split("\n");
    const detail = JSON.parse(this.#details?.[this.#tasks.indexOf(task)] as string);
    const button = (label: string, key: string, onclick: () => void): HTMLElement =>
      h("button", { onclick }, label, h("span", { className: "wide" }, ` (${key})`));
    const box = this.#ticks.checkbox([task], "Apply");
    const mark = task.flags
      ? h("span", { className: "flagged" }, "⚑ ")
      : h("span", { className: task.state }, MARKS[task.state]);
    const header = h(
      "header",
      {},
      h("h1", {}, mark, task.label),
      box && h("label", {}, box, " Apply", h("span", { className: "wide" }, " (x)")),
      button("Previous", "p", () => this.#step(-1)),
      button("Next", "n", () => this.#step(1)),
      button("Close", "Esc", () => go({ task: undefined })),
    );
    this.element.replaceChildren(header, taskView(task, detail));
    if (!this.element.open) this.element.showModal();
    // With the focus on the dialog itself, Space and the arrows scroll it, and press nothing.
    this.element.focus();
    this.element.scrollTop = 0;
  }

  #step(by: number): void {
    const { matches } = this.#table;
    const next = matches[matches.indexOf(this.#task as TaskFacts) + by];
    if (next) go({ task: String(next.key) }, "replaceState");
  }
}
