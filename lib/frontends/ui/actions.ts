import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { Parent } from "../../domain/parent.ts";
import { ContinueRequest, parseArguments, SteerRequest } from "../../domain/request.ts";
import { type Action, type DescribedRun, nameOf } from "../../domain/views.ts";
import { latestWork } from "../../runs/service/latest-work.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { oneLine, plain } from "../../shared/text/plain.ts";
import { clipMiddle } from "../../shared/text/wording.ts";
import { recordUserAction } from "../../store/user-actions.ts";
import { changeInPi } from "./changes.ts";
import { customActionsFor } from "./custom-actions.ts";
import { QUESTION_LIMIT, valueText } from "./format.ts";
import type { Hint } from "./screens/frame.ts";
import type { Screens } from "./screens/screens.ts";
import { VIEW_DIFF, VIEW_TRANSCRIPT } from "./screens/terminal.ts";
import { readDiff } from "./sources/diff.ts";
import { followTranscript } from "./sources/live-transcript.ts";

export interface BrowserContext {
  pi: ExtensionAPI;
  context: ExtensionCommandContext;
  manager: Manager;
  screens: Screens;
  parent(): Promise<Parent>;
  /** The IDs of the list's runs that have unapplied changes, which a diff can step through. */
  changed?: string[];
}

/** Performs a menu action. If it launches or moves to a run, it resolves to that run's ID, and the browser shows that run. */
type Perform = () => Promise<unknown>;
type Entry = [label: string, perform: Perform];

/** What can be done with a run in its present state, by label, in the order of the menu. */
export function actionsFor(run: DescribedRun, browser: BrowserContext): Map<string, Perform> {
  const builtIn: Entry[] = [
    ...viewingActions(run, browser),
    ...changeActions(run, browser),
    ...textActions(run, browser),
    ...controlActions(run, browser),
    ["Copy agent ID", () => browser.screens.copy(run.id)],
  ];
  const custom = customActionsFor(browser.pi, run).map(
    (action): Entry => [
      oneLine(action.label),
      async () => {
        // Whatever it returns must not be taken for a run's ID.
        await action.run(run, browser.context);
      },
    ],
  );
  const likely = likelyActions(run).flatMap((label) => builtIn.filter(([other]) => other === label));
  // A map keeps a repeated label at its first place.
  return new Map([...likely, ...custom, ...builtIn]);
}

function viewingActions(run: DescribedRun, browser: BrowserContext): Entry[] {
  const { id, latest } = run;
  const hasDiff = latest ? latest.changed.length > 0 : run.changes !== undefined;
  const entries: Entry[] = [];
  if (run.transcriptPath) entries.push([VIEW_TRANSCRIPT, () => showTranscript(run, browser)]);
  if (hasDiff) entries.push([VIEW_DIFF, () => reviewDiffs(id, browser)]);
  if (latest && latest.newest !== id) entries.push(["Go to its latest run", async () => latest.newest]);
  return entries;
}

function changeActions(run: DescribedRun, browser: BrowserContext): Entry[] {
  const { id, changes } = run;
  const entries: Entry[] = [];
  if (can(run, "apply")) entries.push(["Apply changes", () => changeInPi("apply", id, browser)]);
  if (can(run, "discard")) entries.push(["Discard changes", () => discard(run, browser)]);
  if (can(run, "undo")) entries.push([changes ? "Undo apply" : "Undo discard", () => changeInPi("undo", id, browser)]);
  return entries;
}

/** The actions that copy a text, or open it in an editor. */
function textActions(run: DescribedRun, { screens }: BrowserContext): Entry[] {
  const { worktree, prompt, value } = run;
  const { edit } = screens;
  const branch = branchOf(run);
  const systemPrompt = run.role === undefined ? undefined : run.live?.systemPrompt;
  const entries: Entry[] = [];
  if (branch) entries.push(["Copy branch", () => screens.copy(branch)]);
  if (worktree) entries.push(["Copy worktree path", () => screens.copy(worktree.path)]);
  if (edit && prompt) entries.push(["Open prompt in editor", () => edit(prompt, "prompt.md")]);
  if (edit && systemPrompt)
    entries.push(["Open system prompt in editor", () => edit(systemPrompt, "system-prompt.md")]);
  if (run.state !== "completed") return entries;
  const fileName = typeof value === "string" ? "result.md" : "result.json";
  if (edit) entries.push(["Open result in editor", () => edit(valueText(value), fileName)]);
  entries.push(["Copy result", () => screens.copy(valueText(value))]);
  return entries;
}

function controlActions(run: DescribedRun, browser: BrowserContext): Entry[] {
  const { id } = run;
  const { manager } = browser;
  const entries: Entry[] = [];
  if (manager.canSendToBackground(id))
    entries.push(["Send to the background", async () => manager.sendToBackground(id)]);
  if (can(run, "steer")) entries.push(["Steer", () => steer(run, browser)]);
  if (can(run, "stop")) entries.push(["Stop", () => manager.stop(id, { caller: "user" })]);
  if (can(run, "retry")) entries.push(["Retry", () => retry(run, browser)]);
  if (can(run, "continue")) entries.push(["Continue", () => continueRun(run, browser)]);
  return entries;
}

/** The labels that lead the menu, if they are offered. */
function likelyActions({ state, flags, changeState }: DescribedRun): string[] {
  if (state === "running") return ["Send to the background", "Steer", "Stop"];
  if (state !== "completed") return ["Go to its latest run", "Continue", "Retry"];
  if (changeState !== "unapplied") return ["Go to its latest run", "Continue", "Undo apply", "Undo discard"];
  // Flagged changes should be read before they are applied.
  return flags?.length ? [VIEW_DIFF, "Apply changes"] : ["Apply changes", VIEW_DIFF];
}

function can(run: DescribedRun, action: Action): boolean {
  return run.can?.includes(action) ?? false;
}

function branchOf({ changes, worktree }: DescribedRun): string | undefined {
  return (changes ?? worktree)?.branch;
}

async function steer(run: DescribedRun, { manager, context: { ui } }: BrowserContext): Promise<void> {
  const { id } = run;
  const message = await ui.input(`Steer ${nameOf(run)}`, "Your message");
  if (!message?.trim()) return;
  await manager.steer(id, parseArguments(SteerRequest, { id, message }).message, { caller: "user" });
  recordUserAction(manager, run, "steered", { to: id, message });
  ui.notify(`Sent to ${nameOf(run)}, which reads it before its next turn.`, "info");
}

async function retry(run: DescribedRun, { manager, parent }: BrowserContext): Promise<string> {
  const { id } = await manager.start({ kind: "retry", request: { id: run.id, mode: "background" } }, await parent());
  recordUserAction(manager, run, `retried, as ${id},`);
  return id;
}

/** Resolves to undefined if the user backs out. */
async function continueRun(
  run: DescribedRun,
  { manager, parent, context }: BrowserContext,
): Promise<string | undefined> {
  const newest = await manager.inspect(run.latest?.newest ?? run.id);
  const question = newest.error?.code === "NEEDS_INPUT" && newest.error.message;
  const needsMessage = newest.state === "completed" || !!question;
  const message = await context.ui.input(
    question ? `${nameOf(run)} asks: ${plain(clipMiddle(question, QUESTION_LIMIT))}` : `Continue ${nameOf(run)}`,
    needsMessage ? "Your message" : "Your message, or none to finish its task",
  );
  if (message === undefined || (!message.trim() && needsMessage)) return undefined;
  const request = parseArguments(ContinueRequest, { id: run.id, message });
  const { id } = await manager.start({ kind: "continue", request }, await parent());
  recordUserAction(manager, run, `continued, as ${id},`, { to: id, message });
  return id;
}

async function discard(run: DescribedRun, browser: BrowserContext): Promise<void> {
  const message = `This deletes ${branchOf(run)}. Undo brings it back.`;
  if (await browser.context.ui.confirm("Discard changes?", message)) await changeInPi("discard", run.id, browser);
}

async function showTranscript(run: DescribedRun, browser: BrowserContext): Promise<void> {
  let maySteer = can(run, "steer");
  const follow = followTranscript(browser.manager, run.id, (latest) => {
    maySteer = can(latest, "steer");
  });
  const shortcuts = (): Hint[] => (maySteer ? [["s", "steer"]] : []);
  const title = `Transcript of ${nameOf(run)}`;
  while ((await browser.screens.page(title, follow, { isLive: true, shortcuts })) === "s") await steer(run, browser);
}

/** Shows a run's diff, and those before and after it as the user asks. Resolves to the ID of the last one shown. */
async function reviewDiffs(id: string, browser: BrowserContext): Promise<string> {
  const { manager, screens, changed = [] } = browser;
  const run = await manager.describe(id);
  const patch = (await latestWork(manager, id)).changed.at(-1)?.changes?.patch;
  const at = changed.indexOf(id);
  const neighbours: Record<string, string | undefined> = at < 0 ? {} : { n: changed[at + 1], p: changed[at - 1] };
  const hints: Hint[] = [];
  if (can(run, "apply")) hints.push(["y", "apply"]);
  if (neighbours.n) hints.push(["n", "next"]);
  if (neighbours.p) hints.push(["p", "previous"]);
  const shortcuts = (): Hint[] => hints;
  const title = `Changes of ${nameOf(run)}${at >= 0 && changed.length > 1 ? ` (${at + 1}/${changed.length})` : ""}`;
  const key = await screens.page(title, async () => (patch ? readDiff(patch) : []), {
    isLive: false,
    shortcuts,
  });
  if (key === "y") await changeInPi("apply", id, browser);
  const next = neighbours[key ?? ""];
  return next ? reviewDiffs(next, browser) : id;
}
