// What the page shows of one task.
import { count, dollars, listed } from "../../../shared/text/wording.ts";
import { FLAGGED_TITLE, unstoredText } from "../findings.ts";
import type { OtherRun, RunContent, TaskDetail, TaskFacts } from "../types.ts";
import { diffView } from "./diff-view.ts";
import { type Child, command, h, section } from "./dom.ts";
import { stateOf } from "./task-table.ts";

const KINDS: Record<OtherRun["kind"], string> = {
  repair: "Repair",
  beforeRepair: "Before the repair",
  attempt: "Other attempt",
};
/** The header has one line for the label, which on a phone holds about this much. */
const SHORT_LABEL = 30;

export function taskView(task: TaskFacts, { own, others }: TaskDetail): HTMLElement {
  const isRepaired = task.others.some(({ kind }) => kind === "beforeRepair");
  const unstored = unstoredText([task]);
  const otherRuns = task.others.map((run, at) => otherRunView(run, others[at] ?? {}));
  return h(
    "div",
    {},
    task.label.length > SHORT_LABEL && h("p", {}, task.label),
    h("p", { className: "muted" }, factsText(task)),
    unstored && h("p", { className: "flagged" }, unstored),
    text("Why apply refused it", task.refusal),
    ...outcome(task, own, isRepaired ? "Changes, as merged after the repair" : "Changes"),
    !own.changes && text("Changed files", task.files.map(({ path }) => path).join("\n")),
    otherRuns.length > 0 && section("Its other runs", ...otherRuns),
    ...conversation(own),
  );
}

function factsText(task: TaskFacts): string {
  const extra = task.others.filter(({ kind }) => kind !== "beforeRepair");
  const ownCost = extra.reduce((rest, { cost }) => rest - cost, task.cost);
  return [
    stateOf(task),
    task.model,
    dollars(Math.max(0, ownCost)),
    extra.length > 0 && `${dollars(task.cost)} with its other runs`,
    `${count(task.tokens)} tokens${extra.length > 0 ? " in all" : ""}`,
    task.id,
  ]
    .filter(Boolean)
    .join(" · ");
}

function otherRunView(run: OtherRun, content: RunContent): HTMLElement {
  const { kind, id, model, state, flags, cost } = run;
  const facts = [KINDS[kind], model, state, flags && "flagged", dollars(cost), id?.slice(0, 8) ?? "not started"];
  return h(
    "details",
    { className: "run" },
    h("summary", {}, facts.filter(Boolean).join(" · ")),
    ...outcome(run, content, "Changes"),
    ...conversation(content),
  );
}

function outcome(
  { id, error, flags }: Pick<TaskFacts, "id" | "error" | "flags">,
  { answer, changes, verify, leftOut }: RunContent,
  changesTitle: string,
): Child[] {
  const commands = ["show", "transcript"].map((name) => `subagents ${name} ${id}`);
  return [
    leftOut && h("p", { className: "flagged" }, `This page leaves out ${listed(leftOut)}.`),
    !!id && leftOut?.some((part) => !part.includes("changes")) && command(commands.join("; ")),
    text(FLAGGED_TITLE, flags?.map(({ file, reason }) => `${file} ${reason}`).join("\n")),
    text("Error", error && `${error.code}: ${error.message}`),
    text("Answer", answer),
    changes && section(changesTitle, ...changes.map((run) => diffView(run.id, run.files))),
    text("Verify output", verify),
  ];
}

function conversation({ prompt, transcript }: RunContent): Child[] {
  return [text("Prompt", prompt), text("Transcript", transcript)];
}

function text(title: string, content: string | undefined): Child {
  return !!content && section(title, h("pre", {}, content));
}
