import type { TaskFacts } from "../types.ts";
import { command, h } from "./dom.ts";

/** Thousands of runs need more of an ID to tell them apart. */
const MANY_TASKS = 1000;

/** The tasks that the reader has ticked, which the browser keeps for this report, and the command that applies them. */
export class Ticks {
  readonly element = h("div", { className: "apply" });
  readonly #tasks: TaskFacts[];
  readonly #storageKey: string;
  readonly #tasksOfBox = new WeakMap<Element, TaskFacts[]>();
  #ids = new Set<string | null>();

  constructor(tasks: TaskFacts[], reportId: string) {
    this.#tasks = tasks;
    this.#storageKey = `subagents-report-${reportId}`;
    this.#load();
    // The same report may be open in another tab.
    addEventListener("storage", () => this.#load());
  }

  /** One box for these tasks. False if none of them has changes to apply. */
  checkbox(tasks: TaskFacts[], ariaLabel: string): HTMLInputElement | false {
    const some = tasks.filter(({ changes, state }) => changes === "unapplied" && state === "completed");
    if (some.length === 0) return false;
    const box = h("input", { type: "checkbox", ariaLabel, checked: this.#hasAll(some) });
    box.onclick = (event) => event.stopPropagation();
    box.onchange = () => {
      for (const { id } of some) {
        if (box.checked) this.#ids.add(id);
        else this.#ids.delete(id);
      }
      withStorage((storage) => storage.setItem(this.#storageKey, JSON.stringify([...this.#ids])));
      this.#show();
    };
    this.#tasksOfBox.set(box, some);
    return box;
  }

  #hasAll(tasks: TaskFacts[]): boolean {
    return tasks.every(({ id }) => this.#ids.has(id));
  }

  #load(): void {
    withStorage((storage) => {
      this.#ids = new Set(JSON.parse(storage.getItem(this.#storageKey) ?? "[]"));
    });
    this.#show();
  }

  #show(): void {
    for (const box of document.querySelectorAll("input")) {
      const tasks = this.#tasksOfBox.get(box);
      if (tasks) box.checked = this.#hasAll(tasks);
    }
    // The input's order, which is the order of merging.
    const ids = this.#tasks
      .filter(({ id }) => this.#ids.has(id))
      .map(({ id }) => id?.slice(0, this.#tasks.length > MANY_TASKS ? 13 : 8));
    this.element.replaceChildren(ids.length > 0 ? command(`subagents apply ${ids.join(" ")}`) : "");
  }
}

/** A sandboxed page, as some CI servers serve it, may not use the storage. Its ticks then last until it is reloaded. */
function withStorage(use: (storage: Storage) => void): void {
  try {
    use(localStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}
