import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { RunStatus } from "../domain/record.ts";
import type { Notice } from "../domain/views.ts";
import { plural } from "../text/wording.ts";

export const FOLLOW_UP = "subagents";
/** Pi is also busy while it compacts, and no event marks the end of that for every case. */
const RECHECK_MS = 500;

interface BackgroundWork {
  count(): number;
  /** Resolves when nothing that Pi's exit would stop is left running. */
  done(): Promise<unknown>;
}

/** Tells the parent's model about background work that has ended: at once if it is idle, else together afterwards. */
export class FollowUps {
  readonly #pi: ExtensionAPI;
  readonly #work: BackgroundWork;
  readonly #seen = new Set<string>();
  readonly #pending = new Map<string, Notice>();
  /** Undefined outside the session's life, when a notice would land in the wrong conversation or throw. */
  #context: ExtensionContext | undefined;
  #recheck: NodeJS.Timeout | undefined;
  #isHolding = false;

  constructor(pi: ExtensionAPI, work: BackgroundWork) {
    this.#work = work;
    this.#pi = pi;
    pi.on("session_start", (_event, context) => {
      this.#context = context;
    });
    pi.on("session_shutdown", () => {
      this.#context = undefined;
      clearTimeout(this.#recheck);
    });
    // Not before the turn's end, by when the model may have seen the same for itself.
    pi.on("turn_end", () => this.#send(({ isQuiet }) => !!isQuiet, false));
    pi.on("agent_settled", async ({ aborted }, { mode }) => {
      // In these modes Pi exits when this handler returns, unless the handler has started another turn.
      if (!aborted && (mode === "print" || mode === "json")) {
        this.#isHolding = true;
        await work.done();
        this.#isHolding = false;
      }
      // After Escape the user wants quiet, so the notice waits in the conversation for their next prompt.
      this.#flush(!aborted);
    });
  }

  add(notice: Notice): void {
    if (!this.#seen.has(notice.id)) this.#pending.set(notice.id, notice);
    this.#flush(true);
  }

  /** For what the model must know before its next request. */
  tellNow(notices: Notice[]): void {
    for (const notice of notices) this.#pending.set(notice.id, notice);
    this.#send(({ isQuiet }) => !!isQuiet, false);
  }

  /** The model has seen this run's outcome for itself. */
  withdraw(id: string): void {
    this.#pending.delete(id);
    this.#seen.add(id);
  }

  #flush(mayWake: boolean): void {
    clearTimeout(this.#recheck);
    try {
      if (this.#pending.size === 0 || this.#isHolding) return;
      if (this.#context?.isIdle()) this.#send(() => true, mayWake);
      else if (this.#context) this.#recheck = setTimeout(() => this.#flush(true), RECHECK_MS).unref();
    } catch {
      // The host disposed of the session without a shutdown event. The runs are still in the store.
    }
  }

  #send(isDue: (notice: Notice) => boolean, mayWake: boolean): void {
    const notices = [...this.#pending.values()].filter(isDue);
    if (!this.#context || notices.length === 0) return;
    for (const { id } of notices) this.#pending.delete(id);
    const isNews = notices.some(({ isQuiet }) => !isQuiet);
    const going = this.#work.count();
    const rest =
      going === 0
        ? "No subagent is still running."
        : `${plural(going, "subagent")} ${going === 1 ? "is" : "are"} still running.`;
    const content = [...notices.map(({ text }) => text), ...(isNews ? [rest] : [])].join("\n");
    this.#pi.sendMessage(
      { customType: FOLLOW_UP, content, display: true, details: notices },
      { triggerTurn: mayWake && isNews, deliverAs: "followUp" },
    );
  }
}

/** A batch reports once, as a whole, and a run below another reports to that one. */
export function isReported({ mode, batch, parent }: RunStatus): boolean {
  return mode === "background" && batch === undefined && parent === undefined;
}
