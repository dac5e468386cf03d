import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { ChangeAction } from "../../domain/changes/apply.ts";
import type { Parent } from "../../domain/parent.ts";
import { ContinueRequest, parseArguments, SteerRequest } from "../../domain/request.ts";
import type { Action, DescribedRun } from "../../domain/views.ts";
import { nameOf } from "../../domain/views.ts";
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

/** What can be done with a run in its present state, by label, in the order of the menu. */
export function actionsFor(run: DescribedRun, browser: BrowserContext): Map<string, Perform> {
  const { pi, context, manager, screens, parent } = browser;
  const { id, state, changes, worktree, prompt } = run;
  const { ui } = context;
  const { edit } = screens;
  const name = nameOf(run);
  const newestId = run.latest?.newest ?? id;
  const branch = (changes ?? worktree)?.branch;
  const systemPrompt = run.role === undefined ? undefined : run.live?.systemPrompt;

  const can = (action: Action): boolean => !!run.can?.includes(action);
  const steer = async (): Promise<void> => {
    const message = await ui.input(`Steer ${name}`, "Your message");
    if (!message?.trim()) return;
    await manager.steer(id, parseArguments(SteerRequest, { id, message }).message, { caller: "user" });
    recordUserAction(manager, run, "steered", { to: id, message });
    ui.notify(`Sent to ${name}, which reads it before its next turn.`, "info");
  };
  const resolve = (action: ChangeAction): Promise<void> => changeInPi(action, id, browser);
  const showTranscript = async (): Promise<void> => {
    let maySteer = can("steer");
    const follow = followTranscript(manager, id, (latest) => {
      maySteer = !!latest.can?.includes("steer");
    });
    const shortcuts = (): Hint[] => (maySteer ? [["s", "steer"]] : []);
    while (await screens.page(`Transcript of ${name}`, follow, { isLive: true, shortcuts })) await steer();
  };
  const builtIn: Record<string, Perform | false | undefined | ""> = {
    [VIEW_TRANSCRIPT]: run.transcriptPath && showTranscript,
    [VIEW_DIFF]: (run.latest ? run.latest.changed.length > 0 : changes) && (() => reviewDiffs(id, browser)),
    "Go to its latest run": newestId !== id && (async () => newestId),
    "Apply changes": can("apply") && (() => resolve("apply")),
    "Discard changes":
      can("discard") &&
      (async () =>
        (await ui.confirm("Discard changes?", `This deletes ${branch}. Undo brings it back.`)) && resolve("discard")),
    [changes ? "Undo apply" : "Undo discard"]: can("undo") && (() => resolve("undo")),
    "Copy branch": branch && (() => screens.copy(branch)),
    "Copy worktree path": worktree && (() => screens.copy(worktree.path)),
    "Open prompt in editor": edit && prompt && (() => edit(prompt, "prompt.md")),
    "Open system prompt in editor": edit && systemPrompt && (() => edit(systemPrompt, "system-prompt.md")),
    "Open result in editor":
      edit &&
      state === "completed" &&
      (() => edit(valueText(run.value), typeof run.value === "string" ? "result.md" : "result.json")),
    "Copy result": state === "completed" && (() => screens.copy(valueText(run.value))),
    "Send to the background": manager.canSendToBackground(id) && (async () => manager.sendToBackground(id)),
    Steer: can("steer") && steer,
    Stop: can("stop") && (() => manager.stop(id, { caller: "user" })),
    Retry:
      can("retry") &&
      (async () => {
        const again = await manager.start({ kind: "retry", request: { id, mode: "background" } }, await parent());
        recordUserAction(manager, run, `retried, as ${again.id},`);
        return again.id;
      }),
    Continue:
      can("continue") &&
      (async () => {
        const newest = await manager.inspect(newestId);
        const question = newest.error?.code === "NEEDS_INPUT" && newest.error.message;
        const needsMessage = newest.state === "completed" || !!question;
        const message = await ui.input(
          question ? `${name} asks: ${plain(clipMiddle(question, QUESTION_LIMIT))}` : `Continue ${name}`,
          needsMessage ? "Your message" : "Your message, or none to finish its task",
        );
        if (message === undefined || (!message.trim() && needsMessage)) return undefined;
        const continuation = await manager.start(
          { kind: "continue", request: parseArguments(ContinueRequest, { id, message }) },
          await parent(),
        );
        recordUserAction(manager, run, `continued, as ${continuation.id},`, { to: continuation.id, message });
        return continuation.id;
      }),
    "Copy agent ID": () => screens.copy(id),
  };
  const custom = customActionsFor(pi, run).map((action): [string, Perform] => [
    oneLine(action.label),
    async () => void (await action.run(run, context)),
  ]);
  const offered = Object.entries(builtIn).filter((entry): entry is [string, Perform] => !!entry[1]);
  const likely = likelyActions(run).flatMap((label) => offered.filter(([other]) => other === label));
  // A map keeps a repeated label at its first place.
  return new Map([...likely, ...custom, ...offered]);
}

/** The labels that lead the menu, if they are offered. */
function likelyActions({ state, flags, changeState }: DescribedRun): string[] {
  if (state === "running") return ["Send to the background", "Steer", "Stop"];
  if (state !== "completed") return ["Go to its latest run", "Continue", "Retry"];
  if (changeState !== "unapplied") return ["Go to its latest run", "Continue", "Undo apply", "Undo discard"];
  // Flagged changes should be read before they are applied.
  return flags?.length ? [VIEW_DIFF, "Apply changes"] : ["Apply changes", VIEW_DIFF];
}

/** Shows a run's diff, and those before and after it as the user asks. Resolves to the ID of the last one shown. */
async function reviewDiffs(id: string, browser: BrowserContext): Promise<string> {
  const { manager, screens, changed = [] } = browser;
  const run = await manager.describe(id);
  const patch = (await latestWork(manager, id)).changed.at(-1)?.changes?.patch;
  const at = changed.indexOf(id);
  const neighbours: Record<string, string | undefined> = at < 0 ? {} : { n: changed[at + 1], p: changed[at - 1] };
  const hints: [unknown, Hint][] = [
    [run.can?.includes("apply"), ["y", "apply"]],
    [neighbours.n, ["n", "next"]],
    [neighbours.p, ["p", "previous"]],
  ];
  const shortcuts = (): Hint[] => hints.flatMap(([isOffered, hint]) => (isOffered ? [hint] : []));
  const title = `Changes of ${nameOf(run)}${at >= 0 && changed.length > 1 ? ` (${at + 1}/${changed.length})` : ""}`;
  const key = await screens.page(title, async () => (patch ? readDiff(patch) : []), {
    isLive: false,
    shortcuts,
  });
  if (key === "y") await changeInPi("apply", id, browser);
  const next = neighbours[key ?? ""];
  return next ? reviewDiffs(next, browser) : id;
}
