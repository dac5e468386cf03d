import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { noteOf, noticeOf, reminderOf, userStopNoticeOf } from "../../../domain/notices.ts";
import type { RunStatus } from "../../../domain/record.ts";
import type { Notice } from "../../../domain/views.ts";
import { Ledger } from "../../../runs/ledger.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { ignore } from "../../../shared/errors.ts";
import { isPlainObject } from "../../../shared/input/schemas.ts";
import { takeUserActions } from "../../../store/user-actions.ts";
import type { SubagentsApi } from "../library/subagents-api.ts";
import { isReported, Outbox } from "./outbox.ts";

/** A batch's usage is grouped, since an entry for each run would add thousands to the user's session. */
const BATCH_RUNS_PER_ENTRY = 100;

/** Fills the conversation's outbox: how its runs ended, what they cost, and what the user did with them. */
export function notifyConversation(pi: ExtensionAPI, subagents: SubagentsApi): Outbox {
  // Only their end matters here. Their outcomes arrive as events.
  const outbox = new Outbox(pi, () =>
    Promise.allSettled(subagents.loaded?.liveIds.map((id) => subagents.loaded?.wait(id)) ?? []),
  );
  // A host with its own `notify` sends its own notices.
  const send = (...notices: Notice[]): void => {
    if (subagents.dependencies.notify) for (const { id } of notices) outbox.markSeen(id);
    else outbox.send(...notices);
  };

  subagents.whenLoaded((manager) => {
    outbox.storageDir = manager.installation.storageDir;
    reportUsage(manager, outbox);
    const track = (run: RunStatus): void => {
      if (isReported(run)) outbox.track(run);
    };
    manager.on("launched", track).on("backgrounded", track);
    manager.on("settled", (run, { followUpChars }) => {
      if (outbox.running.delete(run.id))
        send(run.state === "stopped" ? userStopNoticeOf(run) : noticeOf(run, followUpChars));
    });
  });
  pi.on("tool_execution_end", ({ toolName, result }) => {
    const shown: unknown = ["subagents_inspect", "subagents_stop"].includes(toolName) && result?.details;
    if (isPlainObject(shown) && shown.id && shown.state !== "running") outbox.markSeen(String(shown.id));
  });
  // A summary may drop the runs' IDs, or that they were started at all.
  pi.on("session_compact", () => {
    if (outbox.running.size > 0) outbox.sendQuiet([reminderOf([...outbox.running.values()])]);
  });

  let caughtUp: Promise<unknown> | undefined;
  pi.on("session_start", (_event, context) => {
    if (outbox.due.usage.size + outbox.due.notice.size === 0) return;
    // If the store or the settings cannot be read, everything stays due for the next time, and a launch reports why.
    caughtUp = import("./catch-up.ts")
      .then(({ catchUp }) => catchUp({ context, subagents, outbox, send }))
      .catch(ignore);
  });
  const sendUserActions = async (_event: unknown, { sessionManager }: ExtensionContext): Promise<void> => {
    await caughtUp;
    const texts = takeUserActions((await subagents.directories()).storageDir, sessionManager.getSessionId());
    outbox.sendQuiet(texts.map(noteOf));
  };
  pi.on("before_agent_start", sendUserActions);
  pi.on("turn_end", sendUserActions);
  return outbox;
}

function reportUsage(manager: Manager, outbox: Outbox): void {
  let batchUsage = new Ledger();
  let batchRuns = 0;
  const flush = (): void => {
    outbox.addUsage(batchUsage.spending, "batch");
    batchUsage = new Ledger();
  };
  manager.on("batchEnded", flush).on("settled", ({ id, batch, parent, label, role }, { spending }) => {
    // A child run's usage is part of its parent run's.
    if (parent) return;
    if (!batch) return outbox.addUsage(spending, label ?? role ?? "subagent", id);
    for (const entry of spending) batchUsage.add(entry);
    if (++batchRuns % BATCH_RUNS_PER_ENTRY === 0) flush();
  });
}
