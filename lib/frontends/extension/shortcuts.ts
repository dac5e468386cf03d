import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { RunSummary } from "../../domain/record.ts";
import { ContinueRequest, parseArguments } from "../../domain/request.ts";
import { nameOf, needsAnswer } from "../../domain/views.ts";
import { hasQueuedDialog } from "../../pi/dialogs.ts";
import { REPLY_KEY } from "../../pi/held-question.ts";
import { keyboardOf } from "../../pi/keyboard.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { messageOf } from "../../shared/errors.ts";
import { plain } from "../../shared/text/plain.ts";
import { clipMiddle } from "../../shared/text/wording.ts";
import { recordUserAction } from "../../store/user-actions.ts";
import { QUESTION_LIMIT } from "../ui/format.ts";
import type { Unattended } from "../ui/sources/unattended.ts";
import { BACKGROUND_KEY } from "../ui/views/tool-rows.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";

interface ShortcutContext {
  context: ExtensionContext;
  subagents: SubagentsApi;
  manager: Manager;
  unattended: Unattended;
}

/** Takes each key only while it has a use. A registered shortcut would take it from the editor for good. */
export function listenForShortcuts(shortcuts: ShortcutContext): void {
  const { context, manager, unattended } = shortcuts;
  const { ui } = context;
  const keyboard = keyboardOf(ui);
  let isReplying = false;
  keyboard?.onKey((key) => {
    if (!keyboard.isInEditor) return "pass";
    // In a draft, this key moves the cursor.
    if (key.is(BACKGROUND_KEY) && !keyboard.hasDraft) {
      const awaited = manager.liveIds.filter((id) => manager.canSendToBackground(id));
      for (const id of awaited) manager.sendToBackground(id);
      return awaited.length > 0 ? "consume" : "pass";
    }
    const asker = unattended.runs.find(needsAnswer);
    if (!key.is(REPLY_KEY) || !asker || hasQueuedDialog() || isReplying) return "pass";
    isReplying = true;
    reply(asker, shortcuts)
      .catch((error) => ui.notify(plain(messageOf(error)), "error"))
      .finally(() => {
        isReplying = false;
      });
    return "consume";
  });
}

async function reply(run: RunSummary, { context, subagents, manager, unattended }: ShortcutContext): Promise<void> {
  const question = plain(clipMiddle(unattended.questionOf(run), QUESTION_LIMIT));
  const message = await context.ui.input(`${nameOf(run)} asks: ${question}\nAn empty answer dismisses the question.`);
  if (message === undefined) return;
  if (!message.trim()) return unattended.dismiss(run.id);
  // The parent's model has the question too.
  if ((await manager.inspect(run.id)).successor)
    throw new Error(`The question was answered meanwhile, so this was not sent: ${message}`);
  const request = parseArguments(ContinueRequest, { id: run.id, message });
  const { id } = await manager.start({ kind: "continue", request }, await subagents.parent(context));
  recordUserAction(manager, run, `continued, as ${id},`, { to: id, message });
  await unattended.refresh();
}
