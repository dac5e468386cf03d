import { randomUUID } from "node:crypto";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { RunStatus, Spending } from "../../../domain/record.ts";
import type { Notice } from "../../../domain/views.ts";
import { plural } from "../../../shared/text/wording.ts";
import { setUnreported } from "../../../store/unreported.ts";
import { wakeUpDelay } from "./wake-up.ts";

export const FOLLOW_UP = "subagents";
const ENTRY = "subagents-run";
/** How often to check whether Pi is idle. Pi is also busy while it compacts, and may emit no event afterwards. */
const RECHECK_MS = 500;

/** After `launched`, a run's usage is due until `charged`, and its notice until `seen` or a follow-up that names it. */
const SessionEntry = v.object({
  id: v.string(),
  sessionId: v.string(),
  step: v.picklist(["launched", "charged", "seen"]),
  /** With `launched`: the same for runs that were launched together. */
  group: v.optional(v.string()),
});
type DeliveryStep = v.InferOutput<typeof SessionEntry>["step"];

/**
 * Everything that a conversation has yet to be told: notices for its model, and usage for its total. What is due for a
 * background run is recorded in the session's own file, so it arrives exactly once however Pi ends.
 */
export class Outbox {
  /** The IDs of the runs whose usage or notice has not been delivered. */
  readonly due = { usage: new Set<string>(), notice: new Set<string>() };
  /** The background runs that have not settled, by ID. */
  readonly running = new Map<string, RunStatus>();
  readonly #pi: ExtensionAPI;
  readonly #seen = new Set<string>();
  readonly #quiet = new Set<string>();
  readonly #queued = new Map<string, Notice>();
  /** The group of each run that has one, by the run's ID. */
  readonly #groups = new Map<string, string>();
  /** The group that a run joins if it is launched now. There is one for each prompt or follow-up that the model answers. */
  #group: string | undefined;
  /** Undefined before and after the session, when sending would throw or reach the wrong conversation. */
  #context: ExtensionContext | undefined;
  #sessionId = "";
  #recheck: NodeJS.Timeout | undefined;
  /** Present while Pi's exit is held back. Calling it lets Pi go on, to the turn that a notice starts. */
  #stopWaiting: (() => void) | undefined;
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
    pi.on("turn_start", () => {
      this.#group ??= randomUUID();
    });
    pi.on("message_start", ({ message }) => {
      if (message.role === "user") this.#group = randomUUID();
    });
    pi.on("agent_settled", async ({ aborted }, { mode }) => {
      this.#group = undefined;
      // After the user presses Escape, the notices start no turn and wait for the next prompt.
      if (aborted) return this.#bestEffort(() => this.#deliverAll({ mayStartTurn: false }));
      if (mode !== "print" && mode !== "json") return this.#flush();
      await this.#holdExit(waitForRuns);
    });
  }

  track(run: RunStatus): void {
    const { id } = run;
    this.running.set(id, run);
    if (!this.due.notice.has(id) && !this.due.usage.has(id)) this.#record(id, "launched", this.#group);
    this.#noteInStore(id, "unreported");
  }

  /** Treats the runs that `launch` starts as launched together, although the model does not launch them. */
  async together(launch: () => Promise<void>): Promise<void> {
    const group = randomUUID();
    this.#group ??= group;
    await launch().finally(() => {
      if (this.#group === group) this.#group = undefined;
    });
  }

  /** Sends the notices once the model is idle. A result also waits a while for the runs that were launched with it. */
  send(...notices: Notice[]): void {
    for (const notice of notices.filter(({ id }) => !this.#seen.has(id)))
      this.#queued.set(notice.id, this.#quiet.has(notice.id) ? { ...notice, isQuiet: true } : notice);
    this.#flush();
  }

  /** Sends these and any other quiet notices now, so that the model has them in its next request. */
  sendQuiet(notices: Notice[]): void {
    for (const notice of notices) this.#queued.set(notice.id, notice);
    const quiet = [...this.#queued.values()].filter(({ isQuiet }) => isQuiet);
    this.#deliver(quiet, { mayStartTurn: false });
  }

  /** The model has seen this run's outcome for itself, so it needs no notice. */
  markSeen(id: string): void {
    this.#queued.delete(id);
    this.#seen.add(id);
    this.#noteInStore(id, "reported");
    if (this.due.notice.has(id)) this.#record(id, "seen");
  }

  /** The user started this run, so its notice starts no turn of the model's. */
  keepQuiet(id: string): void {
    this.#quiet.add(id);
  }

  /** Adds usage to the session's total. Give the run's ID if it is one run's. */
  addUsage(spending: Spending[], note: string, id?: string): void {
    if (id && this.due.usage.has(id)) this.#record(id, "charged");
    this.#bestEffort(() => {
      for (const entry of spending) this.#pi.appendUsage({ kind: "subagent", note, ...entry });
    });
  }

  /** In print and JSON modes, Pi exits when the `agent_settled` handler returns, unless that has started another turn. */
  async #holdExit(waitForRuns: () => Promise<unknown>): Promise<void> {
    await new Promise<unknown>((resolve) => {
      this.#stopWaiting = () => resolve(undefined);
      void waitForRuns().then(resolve);
      this.#flush();
    });
    this.#stopWaiting = undefined;
    this.#bestEffort(() => this.#deliverAll({ mayStartTurn: true }));
  }

  /** Restores what is due from the session's entries. A fork skips the entries copied from the original session. */
  #load(context: ExtensionContext): void {
    this.#context = context;
    this.#sessionId = context.sessionManager.getSessionId();
    for (const entry of context.sessionManager.getEntries()) {
      const data = entry.type === "custom" && entry.customType === ENTRY && entry.data;
      if (v.is(SessionEntry, data) && data.sessionId === this.#sessionId) this.#apply(data.id, data.step, data.group);
      if (entry.type === "custom_message" && entry.customType === FOLLOW_UP && Array.isArray(entry.details))
        for (const { id } of entry.details) this.due.notice.delete(id);
    }
  }

  #record(id: string, step: DeliveryStep, group?: string): void {
    this.#apply(id, step, group);
    this.#bestEffort(() => this.#pi.appendEntry(ENTRY, { id, step, group, sessionId: this.#sessionId }));
  }

  #apply(id: string, step: DeliveryStep, group: string | undefined): void {
    if (group) this.#groups.set(id, group);
    if (step === "launched") for (const ids of Object.values(this.due)) ids.add(id);
    else this.due[step === "seen" ? "notice" : "usage"].delete(id);
  }

  #flush(): void {
    clearTimeout(this.#recheck);
    if (this.#queued.size === 0 || !this.#context) return;
    const delay = wakeUpDelay([...this.#queued.values()], (id) => this.#hasRunningSibling(id), Date.now());
    if (delay) this.#flushAfter(delay);
    this.#bestEffort(() => {
      if (this.#stopWaiting) {
        if (delay === 0) this.#stopWaiting();
      } else if (!this.#context?.isIdle()) {
        this.#flushAfter(RECHECK_MS);
      } else if (delay === 0) {
        // A turn that starts anyway takes the waiting results with it.
        this.#deliverAll({ mayStartTurn: true });
      } else {
        this.sendQuiet([]);
      }
    });
  }

  #flushAfter(ms: number): void {
    clearTimeout(this.#recheck);
    this.#recheck = setTimeout(() => this.#flush(), ms).unref();
  }

  #hasRunningSibling(id: string): boolean {
    const group = this.#groups.get(id);
    return group !== undefined && [...this.running.keys()].some((other) => this.#groups.get(other) === group);
  }

  #deliverAll(options: { mayStartTurn: boolean }): void {
    this.#deliver([...this.#queued.values()], options);
  }

  #deliver(notices: Notice[], { mayStartTurn }: { mayStartTurn: boolean }): void {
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
    for (const { id } of notices) this.#noteInStore(id, "reported");
  }

  #noteInStore(id: string, state: "reported" | "unreported"): void {
    const { storageDir } = this;
    if (!storageDir || !this.due.notice.has(id)) return;
    this.#bestEffort(() =>
      setUnreported(
        storageDir,
        id,
        state === "unreported" ? this.#context?.sessionManager.getSessionFile() : undefined,
      ),
    );
  }

  #bestEffort(write: () => unknown): void {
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
