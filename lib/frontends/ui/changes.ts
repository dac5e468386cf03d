import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { type Resolved, runToReport, throwUnlessDone } from "../../batch/merge/resolution.ts";
import { resolveChanges } from "../../batch/merge/resolve.ts";
import type { ApplyOptions, ChangeAction } from "../../domain/changes/apply.ts";
import { flagsSentence } from "../../domain/changes/flags.ts";
import type { Parent } from "../../domain/parent.ts";
import { queueDialog } from "../../pi/dialogs.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { plain } from "../../shared/text/plain.ts";
import { clip, plural } from "../../shared/text/wording.ts";
import { CHANGE_ACTIONS, recordUserAction } from "../../store/user-actions.ts";
import type { Screens } from "./screens/screens.ts";

const WIDGET = "subagents apply";

interface ChangeContext {
  context: ExtensionCommandContext;
  manager: Manager;
  screens: Screens;
  parent(): Promise<Parent>;
}

/** Applies, discards or undoes a run's changes from `/subagents`, and offers a repair if they do not merge or pass. */
export async function changeInPi(
  action: ChangeAction,
  id: string,
  { context: { ui, cwd }, manager, screens, parent }: ChangeContext,
): Promise<void> {
  const onProgress = (message: string): void => ui.setWidget(WIDGET, [plain(message)]);
  const attempt = async (options: ApplyOptions): Promise<Resolved> => {
    const control = { manager: async () => manager, parent, cwd, onProgress };
    const resolved = manager.untilStopped((signal) =>
      resolveChanges(manager.store, action, [id], { ...options, named: [id] }, { ...control, signal }),
    );
    return (await screens.waitFor(resolved).finally(() => ui.setWidget(WIDGET, undefined)))[0] as Resolved;
  };
  let resolved = await attempt({});
  if (resolved.isRepairable) {
    const problem = resolved.conflicts
      ? `They conflict in ${clip(resolved.conflicts.join(", "))}.`
      : "With your files as they are now, they fail the verify command.";
    const title = "Have the subagent repair its changes?";
    const message = `${problem} A repair calls the model.`;
    if (await queueDialog(ui, { kind: "confirm", callId: 0, title, message }, manager.stopping))
      resolved = await attempt({ repair: true });
  }
  throwUnlessDone(resolved, action);
  const { files = [], target, isFound, reason, flags } = resolved;
  const warnings = [...(flags ? [flagsSentence(flags)] : []), ...(resolved.warnings ?? [])];
  const record = await runToReport(manager.store, resolved);
  if (record) recordUserAction(manager, record, CHANGE_ACTIONS[action]);
  const done = isFound ? reason : `Applied the changes to ${plural(files.length, "file")} in ${target}.`;
  const lines = [...warnings];
  if (action === "apply" && done) lines.unshift(done);
  // Pi still shows the message that they were applied.
  if (action === "undo" && !record?.discarded) lines.unshift(`Took the changes back out of ${target}.`);
  if (action === "undo" && record?.discarded) lines.unshift("Brought the discarded changes back.");
  if (action === "discard") lines.unshift("Discarded the changes. Undo brings them back.");
  if (lines.length > 0) ui.notify(plain(lines.join("\n")), warnings.length > 0 ? "warning" : "info");
}
