import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { noticeOf, stopNoticeOf } from "../domain/notices.ts";
import type { Parent } from "../domain/parent.ts";
import { spendingOf } from "../domain/usage.ts";
import { type Notice, nameOf, type RunDetail } from "../domain/views.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { recordUserAction } from "../store/user-actions.ts";
import { plain } from "../text/plain.ts";
import { plural } from "../text/wording.ts";
import type { Outbox } from "./outbox.ts";
import type { SubagentsApi } from "./subagents-api.ts";

interface Reopened {
  context: ExtensionContext;
  subagents: SubagentsApi;
  outbox: Outbox;
  send(notice: Notice): void;
}

/** For a reopened or reloaded conversation with runs: subscribes to those still running, and reports the rest. */
export async function catchUp({ context, subagents, outbox, send }: Reopened): Promise<void> {
  const [manager, parent] = [await subagents.manager(), await subagents.parent(context)];
  const settings = manager.settingsAt(parent);
  const interrupted: RunDetail[] = [];
  const notices: Notice[] = [];
  for (const id of new Set([...outbox.due.usage, ...outbox.due.notice])) {
    const run = await manager.describe(id).catch(ignore);
    if (run?.state === "running") {
      if (run.detached) manager.subscribe(run, { settings, request: { prompt: run.prompt ?? "" } }, parent);
      continue;
    }
    if (outbox.due.usage.has(id))
      outbox.addUsage(run ? spendingOf(run) : [], run?.label ?? run?.role ?? "subagent", id);
    if (!run) outbox.markSeen(id);
    if (!run || !outbox.due.notice.has(id)) continue;
    const wasInterrupted = run.state === "stopped" || run.error?.code === "INTERRUPTED";
    // Closing the conversation does not stop a detached run.
    const wasStoppedByUser = run.detached && run.state === "stopped";
    if (wasInterrupted && !wasStoppedByUser && run.can?.includes("continue")) interrupted.push(run);
    // Without a UI, Pi is about to receive its prompt, so the notice must not start a turn.
    const outcomeNotice = { ...noticeOf(run, settings.followUpChars), isQuiet: !context.hasUI };
    const when = wasStoppedByUser ? "by the user" : "before it finished, when this conversation was closed or reloaded";
    notices.push(wasInterrupted ? stopNoticeOf(run, when) : outcomeNotice);
  }
  // Send the quiet notices first, so that a turn started by one of the others includes them.
  for (const notice of notices.toSorted((a, b) => Number(!a.isQuiet) - Number(!b.isQuiet))) send(notice);
  if (interrupted.length > 0) offerToContinue(interrupted, manager, parent, context).catch(ignore);
}

async function offerToContinue(
  runs: RunDetail[],
  manager: Manager,
  parent: Parent,
  { ui, mode }: ExtensionContext,
): Promise<void> {
  const title = `${plural(runs.length, "subagent")} stopped when this conversation was closed or reloaded`;
  const message = `${runs.map(nameOf).join(", ")}\nContinue from the last turn?`;
  // In a terminal, use the question queue, since only one dialog shows at a time. An RPC client may never answer, so
  // there the dialog bypasses the queue, where it would block the runs' questions.
  const answer =
    mode === "tui"
      ? parent.ask?.({ kind: "confirm", callId: 0, title, message }, manager.stopping)
      : ui.confirm(title, message);
  if (!(await answer)) return;
  for (const { id } of runs) {
    await manager.start({ kind: "continue", request: { id } }, parent).then(
      (continuation) =>
        recordUserAction(manager, { id, sessionId: parent.sessionId }, `continued, as ${continuation.id},`),
      (error) => ui.notify(plain(messageOf(error)), "error"),
    );
  }
}
