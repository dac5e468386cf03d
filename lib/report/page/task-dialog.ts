import { html } from "diff2html";
import { ColorSchemeType } from "diff2html/lib/types.js";
import { count, dollars } from "../../text/wording.ts";
import { FLAGGED_TITLE } from "../findings.ts";
import type { TaskDetail, TaskFacts } from "../types.ts";
import { h, section } from "./dom.ts";
import type { TaskTable } from "./task-table.ts";

const STEPS: Record<string, number> = { n: 1, j: 1, ArrowRight: 1, p: -1, k: -1, ArrowLeft: -1 };

/** One task's detail, with keys that step through the table's tasks. */
export class TaskDialog {
  readonly element = h("dialog");
  readonly #tasks: TaskFacts[];
  readonly #table: TaskTable;
  /** A line of JSON for each task. Each is parsed only when its task is opened. */
  #details: string[] | undefined;
  #task: TaskFacts | undefined;

  constructor(tasks: TaskFacts[], table: TaskTable) {
    [this.#tasks, this.#table] = [tasks, table];
    document.addEventListener("keydown", ({ key, ctrlKey, metaKey, altKey }) => {
      if (!this.element.open || ctrlKey || metaKey || altKey) return;
      if (key === "x") this.element.querySelector("input")?.click();
      else if (STEPS[key]) this.#step(STEPS[key]);
    });
  }

  open(task: TaskFacts): void {
    this.#task = task;
    this.#details ??= document.getElementById("details")?.textContent?.split("\n");
    const { prompt, answer, verify, diff, transcript, leftOut }: TaskDetail = JSON.parse(
      this.#details?.[this.#tasks.indexOf(task)] ?? "{}",
    );
    const text = (title: string, content: string | undefined): HTMLElement | false =>
      !!content && section(title, h("pre", {}, content));
    const button = (label: string, onclick: () => void): HTMLElement => h("button", { onclick }, label);
    const box = this.#table.checkbox([task]);
    const attempts = task.attempts.map(
      ({ id, model = "", state, cost }) => `${id?.slice(0, 8) ?? "not started"}  ${model}  ${state}  ${dollars(cost)}`,
    );
    const body = h(
      "div",
      {},
      h(
        "p",
        { className: "muted" },
        [task.attempts[0]?.model, dollars(task.cost), `${count(task.tokens)} tokens`, task.id]
          .filter(Boolean)
          .join(" · "),
      ),
      leftOut &&
        h(
          "p",
          {},
          `This page leaves out ${leftOut.join(" and ")}. To see all, run "subagents show", "diff" or "transcript" with the ID above.`,
        ),
      text("Error", task.error && `${task.error.code}: ${task.error.message}`),
      text(FLAGGED_TITLE, task.flags?.map(({ file, reason }) => `${file} ${reason}`).join("\n")),
      text("Answer", answer),
      !!diff && section("Changes", diffView(diff)),
      text("Verify output", verify),
      attempts.length > 1 && text("Attempts", attempts.join("\n")),
      text("Prompt", prompt),
      text("Transcript", transcript),
    );
    const header = h(
      "header",
      {},
      h("h1", {}, h("span", { className: task.state }, task.state === "completed" ? "✓ " : "✗ "), task.label),
      box && h("label", {}, box, " Apply (x)"),
      button("Previous (p)", () => this.#step(-1)),
      button("Next (n)", () => this.#step(1)),
      button("Close (Esc)", () => this.element.close()),
    );
    this.element.replaceChildren(header, body);
    if (!this.element.open) this.element.showModal();
    this.element.scrollTop = 0;
  }

  #step(by: number): void {
    const { matches } = this.#table;
    const next = matches[matches.indexOf(this.#task as TaskFacts) + by];
    if (next) this.open(next);
  }
}

/** diff2html escapes the patch's text, and the page's policy would stop any script that got through. */
function diffView(patch: string): HTMLElement {
  return h("div", {
    className: "diff",
    innerHTML: html(patch, { drawFileList: false, colorScheme: ColorSchemeType.AUTO }),
  });
}
