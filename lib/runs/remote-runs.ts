import { randomUUID } from "node:crypto";
import type { Plan } from "../config/plan.ts";
import type { Services } from "../domain/parent.ts";
import type { RunStatus } from "../domain/record.ts";
import { detailOf } from "../domain/views.ts";
import { ignore } from "../shared/errors.ts";
import type { RunStore } from "../store/run-store.ts";
import { type RunEmitter, tell } from "./events.ts";
import { attend, spendingOf } from "./following.ts";
import { awaitRelease } from "./reach.ts";

/** Has detached runs' events emitted by a manager, as if the runs were its own. */
export class Follower {
  /** Each holds a slot, and resolves when its run has settled or is no longer followed. */
  readonly followed = new Map<string, Promise<unknown>>();
  readonly #store: RunStore;
  readonly #events: RunEmitter;
  readonly #leaving = new AbortController();

  constructor(store: RunStore, events: RunEmitter) {
    this.#store = store;
    this.#events = events;
  }

  /** A run that is still being handed over holds its slot already. */
  async followOnceHanded(handed: Promise<RunStatus>, plan: Plan, services: Services): Promise<RunStatus> {
    const slot = randomUUID();
    this.followed.set(slot, handed.catch(ignore));
    const status = await handed.finally(() => this.followed.delete(slot));
    this.follow(status, plan, services);
    return status;
  }

  follow(status: RunStatus, { request, settings }: Pick<Plan, "request" | "settings">, services: Services): void {
    const { id } = status;
    const { signal } = this.#leaving;
    const events = this.#events;
    const see = async (): Promise<void> => {
      const { record } = await this.#store.find(id);
      await attend(record, services, (progress) => events.emit("progress", progress, { request }), signal);
      const ended = await awaitRelease(this.#store, id, signal);
      const detail = detailOf(ended.record, ended.value);
      this.followed.delete(id);
      if (!signal.aborted)
        events.emit("settled", detail, {
          request,
          spending: spendingOf(detail),
          followUpChars: settings.followUpChars,
        });
    };
    this.followed.set(
      id,
      see().catch(() => this.followed.delete(id)),
    );
    tell(() => events.emit("launched", status, { request, showsInWidget: settings.backgroundWidget }));
  }

  /** The runs go on. */
  async leave(): Promise<void> {
    this.#leaving.abort();
    await Promise.all(this.followed.values());
  }
}
