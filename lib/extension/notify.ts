import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { noticeOf, stopNoticeOf } from "../domain/notices.ts";
import type { Notice } from "../domain/views.ts";
import { isPlainObject } from "../input/schemas.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore } from "../shared/errors.ts";
import { takeNotes } from "../store/user-actions.ts";
import { FollowUps, isReported } from "./follow-ups.ts";
import { Debts } from "./outbox.ts";
import type { SubagentsApi } from "./subagents-api.ts";
import { chargeSession } from "./usage.ts";

export interface Informer {
  followUps: FollowUps;
  seen(id: string): void;
}

/** Sees that the conversation learns how its runs ended and what the user did with them, and is charged for them. */
export function keepInformed(pi: ExtensionAPI, subagents: SubagentsApi): Informer {
  let loaded: Manager | undefined;
  const debts = new Debts(pi);
  const going = new Set<string>();
  const followUps = new FollowUps(pi, {
    count: () => going.size,
    done: () => Promise.allSettled(loaded?.liveIds.map((id) => loaded?.wait(id)) ?? []),
  });
  // A host with its own `notify` sends its own.
  const tell = (notice: Notice): void =>
    subagents.dependencies.notify ? debts.note(notice.id, "seen") : followUps.add(notice);
  const seen = (id: string): void => {
    followUps.withdraw(id);
    debts.note(id, "seen");
  };

  subagents.whenLoaded((manager) => {
    loaded = manager;
    chargeSession(pi, manager, debts);
    manager.on("launched", (run) => isReported(run) && going.add(run.id) && debts.note(run.id, "launched"));
    manager.on("settled", (run, { followUpChars }) => {
      if (going.delete(run.id))
        tell(run.state === "stopped" ? stopNoticeOf(run, "by the user") : noticeOf(run, followUpChars));
    });
  });
  pi.on("tool_execution_end", ({ toolName, result }) => {
    const shown: unknown = result?.details;
    if (
      ["subagents_inspect", "subagents_stop"].includes(toolName) &&
      isPlainObject(shown) &&
      shown.id &&
      shown.state !== "running"
    )
      seen(String(shown.id));
  });

  let caughtUp: Promise<unknown> | undefined;
  pi.on("session_start", (_event, context) => {
    debts.read(context);
    if (debts.uncharged.size + debts.untold.size === 0) return;
    caughtUp = import("./catch-up.ts")
      .then(({ catchUp }) => catchUp({ pi, context, subagents, debts, tell }))
      .catch(ignore);
  });
  const passNotes = async (_event: unknown, { sessionManager }: ExtensionContext): Promise<void> => {
    await caughtUp;
    const notes = takeNotes((await subagents.directories()).storageDir, sessionManager.getSessionId());
    followUps.tellNow(
      notes.map((text) => ({ id: text, state: "completed", name: "Subagents", detail: text, text, isQuiet: true })),
    );
  };
  pi.on("before_agent_start", passNotes);
  pi.on("turn_end", passNotes);
  return { followUps, seen };
}
