import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { Manager } from "../runs/manager.ts";
import type { Parent } from "../shapes/parent.ts";
import { ContinueRequest, parseArguments, SteerRequest } from "../shapes/request.ts";
import type { DescribedRun } from "../shapes/views.ts";
import { nameOf } from "../shapes/views.ts";
import { oneLine } from "../text/plain.ts";
import { plural } from "../text/wording.ts";
import { customActionsFor } from "./custom-actions.ts";
import { valueText } from "./format.ts";
import type { Screens } from "./screens/screens.ts";
import { VIEW_TRANSCRIPT } from "./screens/terminal.ts";
import { readDiff } from "./sources/diff.ts";
import { followTranscript } from "./sources/live-transcript.ts";

export interface Browser {
  pi: ExtensionAPI;
  context: ExtensionCommandContext;
  manager: Manager;
  screens: Screens;
  parent(): Promise<Parent>;
}

/** Resolves to the ID of a run that the action launched, which the user is then shown. */
type Perform = () => Promise<unknown>;

/** What can be done with a run in its present state, by label, in the order of the menu. */
export function actionsFor(
  run: DescribedRun,
  { pi, context, manager, screens, parent }: Browser,
): Map<string, Perform> {
  const { id, state, changes, worktree, prompt } = run;
  const { ui } = context;
  const { edit } = screens;
  const name = nameOf(run);
  const branch = (changes ?? worktree)?.branch;
  const systemPrompt = run.role === undefined ? undefined : run.live?.systemPrompt;

  const builtIn: Record<string, Perform | false | undefined | ""> = {
    [VIEW_TRANSCRIPT]: () => screens.page(`Transcript of ${name}`, followTranscript(manager, id), { isLive: true }),
    "View diff":
      changes && (() => screens.page(`Changes of ${name}`, () => readDiff(changes.patch), { isLive: false })),
    "Apply changes":
      changes &&
      !changes.applied &&
      (async () => {
        await manager.resolveChanges(id, "apply");
        ui.notify(`Applied the changes to ${plural(changes.files.length, "file")}.`, "info");
      }),
    "Discard changes":
      state !== "running" &&
      branch &&
      (async () =>
        (await ui.confirm("Discard changes?", `This deletes ${branch} for good.`)) &&
        manager.resolveChanges(id, "discard")),
    "Copy branch": branch && (() => screens.copy(branch)),
    "Copy worktree path": worktree && (() => screens.copy(worktree.path)),
    "Open prompt in editor": edit && prompt && (() => edit(prompt, "prompt.md")),
    "Open system prompt in editor": edit && systemPrompt && (() => edit(systemPrompt, "system-prompt.md")),
    "Open result in editor":
      edit &&
      state === "completed" &&
      (() => edit(valueText(run.value), typeof run.value === "string" ? "result.md" : "result.json")),
    "Copy result": state === "completed" && (() => screens.copy(valueText(run.value))),
    Steer:
      state === "running" &&
      (async () => {
        const message = await ui.input(`Steer ${name}`, "Your message");
        if (message?.trim()) await manager.steer(id, parseArguments(SteerRequest, { id, message }).message);
      }),
    Stop: state === "running" && (() => manager.stop(id)),
    Retry:
      (state === "failed" || state === "stopped") &&
      (async () => (await manager.retry(id, await parent(), "background")).id),
    Continue:
      state !== "running" &&
      (async () => {
        const message = await ui.input(
          `Continue ${name}`,
          state === "completed" ? "Your message" : "Your message, or none to finish its task",
        );
        if (message === undefined || (!message.trim() && state === "completed")) return undefined;
        return (await manager.continue(parseArguments(ContinueRequest, { id, message }), await parent())).id;
      }),
    "Copy agent ID": () => screens.copy(id),
  };
  const custom = customActionsFor(pi, run).map((action): [string, Perform] => [
    oneLine(action.label),
    async () => void (await action.run(run, context)),
  ]);
  return new Map([...custom, ...Object.entries(builtIn).filter((entry): entry is [string, Perform] => !!entry[1])]);
}
