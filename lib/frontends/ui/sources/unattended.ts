import { EventEmitter } from "node:events";
import type { RunSummary } from "../../../domain/record.ts";
import { summaryOf } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { poll } from "../../../shared/async.ts";

const NEWEST_RUNS = 200;
/** A command in any shell can answer a run or apply its changes, and no event tells us. */
const RECHECK_MS = 2000;

/** A conversation's runs that have ended, and still wait for an answer or for their changes to be applied. */
export class Unattended extends EventEmitter<{ change: [] }> {
  readonly #manager: Manager;
  readonly #sessionId: string;
  readonly #runs = new Map<string, { summary: RunSummary; question: string | undefined }>();
  readonly #dismissed = new Set<string>();
  #stopPolling: (() => void) | undefined;

  constructor(manager: Manager, sessionId: string) {
    super();
    this.#manager = manager;
    this.#sessionId = sessionId;
    manager.on("settled", (run) => {
      // The manager reports the run as running until this event is over.
      if (run.sessionId === sessionId && isOwnJob(run)) setImmediate(() => this.#read([run.id]));
    });
  }

  get runs(): RunSummary[] {
    return [...this.#runs.values()].map(({ summary }) => summary);
  }

  questionOf({ id }: RunSummary): string {
    return this.#runs.get(id)?.question ?? "";
  }

  dismiss(id: string): Promise<void> {
    this.#dismissed.add(id);
    return this.#read([id]);
  }

  /** Also finds the runs that ended before the conversation was opened, and those whose apply was undone. */
  async refresh(): Promise<void> {
    const newest = await this.#manager.list({ sessionId: this.#sessionId, newest: NEWEST_RUNS });
    await this.#read([...this.#runs.keys(), ...newest.filter(isWaiting).map(({ id }) => id)]);
  }

  async #read(ids: string[]): Promise<void> {
    const before = JSON.stringify(this.runs);
    for (const id of new Set(ids)) await this.#readRun(id);
    if (this.#runs.size === 0) {
      this.#stopPolling?.();
      this.#stopPolling = undefined;
    } else this.#stopPolling ??= poll(RECHECK_MS, () => this.#read([...this.#runs.keys()]));
    if (JSON.stringify(this.runs) !== before) this.emit("change");
  }

  async #readRun(id: string): Promise<void> {
    try {
      if (this.#manager.isDisposed) return this.#runs.clear();
      const { record } = await this.#manager.find(id);
      const summary = summaryOf(record);
      if (this.#dismissed.has(id)) summary.asked = undefined;
      if (isWaiting(summary)) this.#runs.set(id, { summary, question: record.error?.message });
      else this.#runs.delete(id);
    } catch {
      // The run was pruned, or the store cannot be read, which `/subagents` reports.
      this.#runs.delete(id);
    }
  }
}

/** A batch has a report for its tasks, and a child run answers to its parent run. */
function isOwnJob({ batch, parent }: RunSummary): boolean {
  return batch === undefined && parent === undefined;
}

/** A successor carries the run's task on. */
function isWaiting(run: RunSummary): boolean {
  return isOwnJob(run) && !run.successor && !!(run.asked || run.unapplied);
}
