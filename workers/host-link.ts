import { onAbort, unlessAborted } from "../lib/shared/async.ts";
import { ignore } from "../lib/shared/errors.ts";
import type { AttemptHost } from "../protocol/endpoints.ts";
import type { Report } from "../protocol/messages.ts";
import type { Ending } from "../protocol/outcome.ts";

/**
 * An attempt's connection to the main thread. The host refuses every call once the attempt has closed or moved, so the
 * methods that only tell it something never reject.
 */
export class HostLink {
  readonly host: AttemptHost;
  #calls = 0;

  constructor(host: AttemptHost) {
    this.host = host;
  }

  /** Resolves when the host has received the report. */
  report(report: Report): Promise<void> {
    return this.host.report(report).catch(ignore);
  }

  warn(text: string): void {
    this.report({ type: "warning", text });
  }

  /** Ends the attempt with a failure, whatever steering is unread. */
  async fail(ending: Ending): Promise<void> {
    await this.host.settle(ending, 0).catch(ignore);
  }

  /** Does the work while nobody else changes the file. */
  async withFileLock<T>(path: string, signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
    const callId = ++this.#calls;
    try {
      const held = this.host.lockFile(callId, path);
      await (signal ? unlessAborted(signal, held) : held);
      signal?.throwIfAborted();
      return await work();
    } finally {
      this.#cancel(callId);
    }
  }

  /** Makes a call that is cancelled if the signal aborts. `send` runs synchronously. */
  async call<T>(signal: AbortSignal | undefined, send: (callId: number) => Promise<T>): Promise<T> {
    const callId = ++this.#calls;
    const answer = send(callId);
    return answer.finally(onAbort(signal, () => this.#cancel(callId)));
  }

  #cancel(callId: number): void {
    this.host.cancel(callId).catch(ignore);
  }
}
