import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { RunStatus, Spending } from "../domain/record.ts";
import type { Notice } from "../domain/views.ts";
import { setUnreported } from "../store/unreported.ts";
import { plural } from "../text/wording.ts";

export const FOLLOW_UP = "subagents";
const ENTRY = "subagents-run";
/** How often to check whether Pi is idle. Pi is also busy while it compacts, and may emit no event afterwards. */
const RECHECK_MS = 500;

/** After `launched`, a run's usage is due until `charged`, and its notice until `seen` or a follow-up that names it. */
const SessionEntry = v.object({
  id: v.string(),
  sessionId: v.string(),
  step: v.picklist(["launched", "charged", "seen"]),
});
type DeliveryStep = v.InferOutput<typeof SessionEntry>["step"];

/**
 * Everything that a conversation has yet to be told: notices for its model, and usage for its total. What is due for a
 * background run is recorded in the session's own file, so it arrives exactly once however Pi ends.
 */
export class Outbox {
  /** The IDs of the runs whose usage or notice has not been delivered. */
  readonly due = { usage: new Set<string>(), notice: new Set<string>() };
  /** The background runs that have not settled. */
  readonly running = new Set<string>();
  readonly #pi: ExtensionAPI;
  readonly #seen = new Set<string>();
  readonly #queued = new Map<string, Notice>();
  /** Undefined before and after the session, when sending would throw or reach the wrong conversation. */
  #context: ExtensionContext | undefined;
  #sessionId = "";
  #recheck: NodeJS.Timeout | undefined;
  #isWaitingForRuns = false;
  /** Known once the manager has loaded, which is before any run is tracked or reported. */
  storageDir: string | undefined;

  /** `waitForRuns` resolves when nothing is left running that Pi's exit would stop. */
  constructor(pi: ExtensionAPI, waitForRuns: () => Promise<unknown>) {
    this.#pi = pi;
    pi.on("session_start", (_event, context) => this.#load(context));
    pi.on("session_shutdown", () => {
      this.#context = undefined;
      clearTimeout(this.#recheck);
    });
    // Quiet notices start no turn. They wait until the turn ends, since the model may inspect the run itself meanwhile.
    pi.on("turn_end", () => this.sendQuiet([]));
    pi.on("agent_settled", async ({ aborted }, { mode }) => {
      // In these modes Pi exits when this handler returns, unless the handler has started another turn.
      if (!aborted && (mode === "print" || mode === "json")) {
        this.#isWaitingForRuns = true;
        await waitForRuns();
        this.#isWaitingForRuns = false;
      }
      // After the user presses Escape, the notices start no turn and wait for the next prompt.
      this.#flush(!aborted);
    });
  }

  track(id: string): void {
    this.running.add(id);
    if (!this.due.notice.has(id) && !this.due.usage.has(id)) this.#record(id, "launched");
    this.#setUnreported(id, true);
  }

  /** Sends the notice at once if the model is idle, and otherwise together with the others when it is. */
  send(notice: Notice): void {
    if (!this.#seen.has(notice.id)) this.#queued.set(notice.id, notice);
    this.#flush(true);
  }

  /** Sends these and any other quiet notices now, so that the model has them in its next request. */
  sendQuiet(notices: Notice[]): void {
    for (const notice of notices) this.#queued.set(notice.id, notice);
    this.#deliver(({ isQuiet }) => !!isQuiet, false);
  }

  /** The model has seen this run's outcome for itself, so it needs no notice. */
  markSeen(id: string): void {
    this.#queued.delete(id);
    this.#seen.add(id);
    this.#setUnreported(id, false);
    if (this.due.notice.has(id)) this.#record(id, "seen");
  }

  /** Adds usage to the session's total. Give the run's ID if it is one run's. */
  addUsage(spending: Spending[], note: string, id?: string): void {
    if (id && this.due.usage.has(id)) this.#record(id, "charged");
    this.#write(() => spending.map((entry) => this.#pi.appendUsage({ kind: "subagent", note, ...entry })));
  }

  /** Restores what is due from the session's entries. A fork skips the entries copied from the original session. */
  #load(context: ExtensionContext): void {
    this.#context = context;
    this.#sessionId = context.sessionManager.getSessionId();
    for (const entry of context.sessionManager.getEntries()) {
      const data = entry.type === "custom" && entry.customType === ENTRY && entry.data;
      if (v.is(SessionEntry, data) && data.sessionId === this.#sessionId) this.#apply(data.id, data.step);
      if (entry.type === "custom_message" && entry.customType === FOLLOW_UP && Array.isArray(entry.details))
        for (const { id } of entry.details) this.due.notice.delete(id);
    }
  }

  #record(id: string, step: DeliveryStep): void {
    this.#apply(id, step);
    this.#write(() => this.#pi.appendEntry(ENTRY, { id, step, sessionId: this.#sessionId }));
  }

  #apply(id: string, step: DeliveryStep): void {
    if (step === "launched") for (const ids of Object.values(this.due)) ids.add(id);
    else this.due[step === "seen" ? "notice" : "usage"].delete(id);
  }

  #flush(mayStartTurn: boolean): void {
    clearTimeout(this.#recheck);
    if (this.#queued.size === 0 || this.#isWaitingForRuns) return;
    this.#write(() => {
      if (this.#context?.isIdle()) this.#deliver(() => true, mayStartTurn);
      else if (this.#context) this.#recheck = setTimeout(() => this.#flush(true), RECHECK_MS).unref();
    });
  }

  #deliver(isDue: (notice: Notice) => boolean, mayStartTurn: boolean): void {
    const notices = [...this.#queued.values()].filter(isDue);
    if (!this.#context || notices.length === 0) return;
    for (const { id } of notices) this.#queued.delete(id);
    const needsTurn = notices.some(({ isQuiet }) => !isQuiet);
    const { size } = this.running;
    const rest = size === 0 ? "No subagent is" : `${plural(size, "subagent")} ${size === 1 ? "is" : "are"}`;
    const content = [...notices.map(({ text }) => text), ...(needsTurn ? [`${rest} still running.`] : [])].join("\n");
    this.#pi.sendMessage(
      { customType: FOLLOW_UP, content, display: true, details: notices },
      { triggerTurn: mayStartTurn && needsTurn, deliverAs: "followUp" },
    );
    for (const { id } of notices) this.#setUnreported(id, false);
  }

  #setUnreported(id: string, isUnreported: boolean): void {
    const { storageDir } = this;
    if (!storageDir || !this.due.notice.has(id)) return;
    this.#write(() =>
      setUnreported(storageDir, id, isUnreported ? this.#context?.sessionManager.getSessionFile() : undefined),
    );
  }

  #write(write: () => unknown): void {
    try {
      write();
    } catch {
      // The session has gone without a shutdown event, or its disk is full. The store still has the runs and their cost.
    }
  }
}

/** Whether the conversation gets a follow-up for this run. A batch reports as a whole, and a child run to its parent run. */
export function isReported({ mode, batch, parent }: RunStatus): boolean {
  return mode === "background" && batch === undefined && parent === undefined;
}
