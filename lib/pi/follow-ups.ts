import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { RunStatus } from "../shapes/record.ts";
import type { Notice } from "../shapes/views.ts";
import { nameOf, shortId } from "../shapes/views.ts";
import { clip } from "../text/wording.ts";

export const FOLLOW_UP = "subagents";
/** Pi is also busy while it compacts, and no event marks the end of that for every case. */
const RECHECK_MS = 500;

export function noticeOf({ id, state, label, role, error, changes, worktree }: RunStatus): Notice {
  const name = clip(nameOf({ label, role }), 80);
  const sentences = [
    `Subagent ${JSON.stringify(name)} ${state}${error ? ` (${error.code})` : ""}.`,
    changes &&
      `Its changes to ${changes.files.length} file(s) are on the branch ${changes.branch}, and are not applied.`,
    worktree && `Its worktree was kept at ${worktree.path}.`,
    `Read it with subagents_inspect({"id":"${id}"}).`,
  ];
  return {
    id,
    state,
    name,
    detail: `${error?.code ?? state} · ${shortId(id)}`,
    text: sentences.filter(Boolean).join(" "),
  };
}

/** Tells the parent's model about background work that has ended: at once if it is idle, else together afterwards. */
export class FollowUps {
  readonly #pi: ExtensionAPI;
  readonly #pending = new Map<string, Notice>();
  /** Undefined outside the session's life, when a notice would land in the wrong conversation or throw. */
  #context: ExtensionContext | undefined;
  #recheck: NodeJS.Timeout | undefined;
  #isHolding = false;

  /** `backgroundWork` resolves when nothing is left running. */
  constructor(pi: ExtensionAPI, backgroundWork: () => Promise<unknown>) {
    this.#pi = pi;
    pi.on("session_start", (_event, context) => {
      this.#context = context;
    });
    pi.on("session_shutdown", () => {
      this.#context = undefined;
      clearTimeout(this.#recheck);
    });
    pi.on("agent_settled", async ({ aborted }, { mode }) => {
      // In these modes Pi exits when this handler returns, unless the handler has started another turn.
      if (!aborted && (mode === "print" || mode === "json")) {
        this.#isHolding = true;
        await backgroundWork();
        this.#isHolding = false;
      }
      // After Escape the user wants quiet, so the notice waits in the conversation for their next prompt.
      this.#flush(!aborted);
    });
  }

  add(notice: Notice): void {
    this.#pending.set(notice.id, notice);
    this.#flush(notice.state !== "stopped");
  }

  /** The model has seen this run's outcome for itself. */
  withdraw(id: string): void {
    this.#pending.delete(id);
  }

  #flush(triggerTurn: boolean): void {
    clearTimeout(this.#recheck);
    if (!this.#context || this.#pending.size === 0 || this.#isHolding) return;
    try {
      if (!this.#context.isIdle()) {
        this.#recheck = setTimeout(() => this.#flush(true), RECHECK_MS).unref();
        return;
      }
      const notices = [...this.#pending.values()];
      this.#pending.clear();
      const content = notices.map(({ text }) => text).join("\n");
      this.#pi.sendMessage(
        { customType: FOLLOW_UP, content, display: true, details: notices },
        { triggerTurn, deliverAs: "followUp" },
      );
    } catch {
      // The host disposed of the session without a shutdown event. The runs are still in the store.
    }
  }
}

/** A batch reports once, as a whole, and whoever stopped a run knows of it. */
export function needsFollowUp({ mode, state, batch }: RunStatus): boolean {
  return mode === "background" && state !== "stopped" && batch === undefined;
}
