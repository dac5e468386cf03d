import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { closingNoticeOf, noticeOf, userStopNoticeOf } from "../../../domain/notices.ts";
import type { Parent } from "../../../domain/parent.ts";
import { spendingOf } from "../../../domain/usage.ts";
import { type DescribedRun, type Notice, nameOf, type RunDetail } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { failureOf, ignore, messageOf } from "../../../shared/errors.ts";
import { plain } from "../../../shared/text/plain.ts";
import { plural } from "../../../shared/text/wording.ts";
import { recordUserAction } from "../../../store/user-actions.ts";
import type { SubagentsApi } from "../library/subagents-api.ts";
import type { Outbox } from "./outbox.ts";

interface Reopened {
  context: ExtensionContext;
  subagents: SubagentsApi;
  outbox: Outbox;
  send(...notices: Notice[]): void;
}

type Found = { kind: "stored"; run: DescribedRun } | { kind: "pruned" } | { kind: "unreadable" };

/** For a reopened or reloaded conversation with runs: subscribes to those still running, and reports the rest. */
export async function catchUp({ context, subagents, outbox, send }: Reopened): Promise<void> {
  const manager = await subagents.manager();
  const parent = await subagents.parent(context);
  const settings = manager.settingsAt(parent);
  const interrupted: RunDetail[] = [];
  const detached: DescribedRun[] = [];
  const notices: Notice[] = [];
  for (const id of new Set([...outbox.due.usage, ...outbox.due.notice])) {
    const found = await lookUp(id, manager);
    // What cannot be read now stays due, and is reported when the conversation is next opened.
    if (found.kind === "unreadable") continue;
    if (found.kind === "pruned") {
      outbox.addUsage([], "subagent", id);
      outbox.markSeen(id);
      continue;
    }
    const { run } = found;
    if (run.state === "running") {
      if (run.detached) detached.push(run);
      continue;
    }
    if (outbox.due.usage.has(id)) outbox.addUsage(spendingOf(run), run.label ?? run.role ?? "subagent", id);
    if (!outbox.due.notice.has(id)) continue;
    if (run.detached && run.state === "stopped") {
      // Closing the conversation does not stop a detached run.
      notices.push(userStopNoticeOf(run));
    } else if (run.state === "stopped" || run.error?.code === "INTERRUPTED") {
      notices.push(closingNoticeOf(run));
      if (run.can?.includes("continue")) interrupted.push(run);
    } else {
      // Without a UI, Pi is about to receive its prompt, so the notice must not start a turn.
      notices.push({ ...noticeOf(run, settings.followUpChars), isQuiet: !context.hasUI });
    }
  }
  // Subscribe first, so that a result waits for the runs that were launched with it.
  for (const run of detached) manager.subscribe(run, { settings, request: { prompt: run.prompt ?? "" } }, parent);
  send(...notices);
  // The dialog fails if the session is replaced meanwhile. The notices still say how to continue.
  if (interrupted.length > 0) offerToContinue(interrupted, manager, parent, { context, outbox }).catch(ignore);
}

async function lookUp(id: string, manager: Manager): Promise<Found> {
  try {
    return { kind: "stored", run: await manager.describe(id) };
  } catch (error) {
    return { kind: failureOf(error).code === "RUN_NOT_FOUND" ? "pruned" : "unreadable" };
  }
}

async function offerToContinue(
  runs: RunDetail[],
  manager: Manager,
  parent: Parent,
  { context: { ui, mode }, outbox }: Pick<Reopened, "context" | "outbox">,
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
  await outbox.together(async () => {
    for (const { id } of runs) {
      await manager.start({ kind: "continue", request: { id } }, parent).then(
        (continuation) =>
          recordUserAction(manager, { id, sessionId: parent.sessionId }, `continued, as ${continuation.id},`),
        (error) => ui.notify(plain(messageOf(error)), "error"),
      );
    }
  });
}
