import type { RunStatus } from "../../../domain/record.ts";
import type { RunRequest } from "../../../domain/request.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { isReported } from "../follow-ups/outbox.ts";
import type { SubagentDependencies } from "./api-types.ts";

/** Passes a manager's events to the callbacks of the program that made it. */
export class HostCallbacks {
  readonly #notifications = new Set<Promise<unknown>>();

  listen(manager: Manager, { onStatus, notify }: SubagentDependencies): void {
    const report = (status: RunStatus, { request }: { request: RunRequest }): void => {
      void callHost(() => onStatus?.(status, request));
    };
    if (onStatus) manager.on("launched", report).on("progress", report);
    manager.on("settled", ({ value, ...status }, launch) => {
      report(status, launch);
      if (!notify || !isReported(status) || status.state === "stopped") return;
      const sent = callHost(() => notify(status)).finally(() => this.#notifications.delete(sent));
      this.#notifications.add(sent);
    });
  }

  /** Resolves when the calls of `notify` that have begun have ended. */
  settled(): Promise<unknown> {
    return Promise.all(this.#notifications);
  }
}

/** A host's callback that throws must not disturb the run. */
export async function callHost(callback: () => unknown): Promise<void> {
  try {
    await callback();
  } catch {
    // The error is the host's own, and there is no call of the host's to reject with it.
  }
}
