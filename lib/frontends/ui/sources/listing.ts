import type { RunSummary } from "../../../domain/record.ts";
import { summaryOf } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { ignore } from "../../../shared/errors.ts";

const FIRST_PAGE = 200;
const STATE_ORDER = ["running", "failed", "stopped", "completed"];

/** The runs of a conversation, or all runs. The newest are there at once, and the rest arrive in the background. */
export class Listing {
  readonly #manager: Manager;
  readonly #sessionId: string | undefined;
  readonly #runs = new Map<string, RunSummary>();
  #rest: Promise<void> | undefined;

  constructor(manager: Manager, sessionId: string | undefined) {
    this.#manager = manager;
    this.#sessionId = sessionId;
  }

  /** Unfinished runs first, then the latest to finish. */
  async read({ whole = false } = {}): Promise<RunSummary[]> {
    // If the store cannot be read, the listing of the newest runs reports that.
    this.#rest ??= this.#manager.list({ sessionId: this.#sessionId }).then((runs) => {
      for (const run of runs) this.#runs.set(run.id, run);
    }, ignore);
    if (whole) await this.#rest;
    const newest = await this.#manager.list({ sessionId: this.#sessionId, newest: FIRST_PAGE });
    for (const run of newest) this.#runs.set(run.id, run);
    const unfinished = [...this.#runs.values()].filter(({ state }) => state === "running");
    // One that has been pruned or is damaged keeps its last summary.
    for (const run of await Promise.all(unfinished.map(({ id }) => this.#manager.inspect(id).catch(ignore)))) {
      if (run) this.#runs.set(run.id, summaryOf(run));
    }
    const rank = ({ state }: RunSummary): number => STATE_ORDER.indexOf(state);
    return [...this.#runs.values()].sort(
      (a, b) =>
        Number(rank(a) > 0) - Number(rank(b) > 0) ||
        (b.finishedAt ?? 0) - (a.finishedAt ?? 0) ||
        rank(a) - rank(b) ||
        a.startedAt - b.startedAt,
    );
  }
}
