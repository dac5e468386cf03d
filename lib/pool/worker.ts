import { setMaxListeners } from "node:events";
import type { HostApi, WorkerApi } from "../../protocol/endpoints.ts";
import { poll, unlessAborted, within } from "../shared/async.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { asBytes, connect, type Port } from "../shared/ports.ts";
import type { Host } from "./host.ts";

const BOOT_DEADLINE_MS = 60_000;
const REAP_DEADLINE_MS = 250;
const MEMORY_POLL_MS = 100;
const LAST_LOOK_MS = 50;
const PING_EVERY_MS = 5000;
const PING_DEADLINE_MS = 30_000;

/** The main thread's handle on one worker. */
export class Worker {
  readonly remote: WorkerApi;
  readonly attempts: HostApi["attempts"] = {};
  /** As last measured during a run. */
  usedMb = 0;
  /** Set when it dies: all that died with it, as one identity, and the run to blame if the worker knew. */
  loss: { unit: object; runId?: string } | undefined;
  readonly #host: Host;
  readonly #death = new AbortController();
  #replies = 0;

  constructor(host: Host) {
    this.#host = host;
    const port = asBytes(host.port, (error) =>
      this.kill(`sent a message that could not be read (${messageOf(error)})`),
    );
    const listen: Port["listen"] = (receive) =>
      port.listen((message) => {
        if (isReply(message)) this.#replies++;
        receive(message);
      });
    this.remote = connect<HostApi, WorkerApi>(
      { ...port, listen },
      {
        attempts: this.attempts,
        crashed: async (cause, runId) => this.#die(String(cause), { unit: this, runId }),
      },
    );
    setMaxListeners(0, this.died);
    host.exited.then(({ how, isProcessLost }) => {
      this.#die(how, { unit: isProcessLost ? host.process : this });
      host.kill();
    });
  }

  get process(): object {
    return this.#host.process;
  }

  /** Aborts when the worker can no longer be used. The reason is a phrase that can follow "The worker". */
  get died(): AbortSignal {
    return this.#death.signal;
  }

  /** Resolves when the worker is ready or has died. */
  async boot(piModules: string[]): Promise<void> {
    const booted = this.remote.boot(piModules).then(
      () => true,
      (error) => this.kill(`could not import Pi (${messageOf(error)})`),
    );
    if (!(await within(BOOT_DEADLINE_MS, unlessAborted(this.died, booted)))) this.kill("did not start within a minute");
  }

  /**
   * Ends the worker if its memory passes the limit, or if it is shared and stops answering: a run may spin for as long
   * as it likes, but not in its neighbours' time. Returns the function that stops watching.
   */
  watch(limitMb: number, isShared: boolean): () => void {
    const stops = [
      poll(MEMORY_POLL_MS, async () => {
        const usedMb = ((await this.#host.memoryBytes()) ?? 0) / 2 ** 20;
        this.usedMb = usedMb;
        if (usedMb > limitMb)
          this.kill(`passed its memory limit (memoryLimitMb is ${limitMb}; it used ${Math.ceil(usedMb)} MB)`);
      }),
      isShared
        ? poll(
            PING_EVERY_MS,
            async () => (await this.answersWithin(PING_DEADLINE_MS)) || this.kill("stopped responding"),
          )
        : ignore,
    ];
    return () => {
      for (const stop of stops) stop();
    };
  }

  /** A worker that is still answering earlier calls is busy and not stuck, so it gets the time again. */
  async answersWithin(ms: number): Promise<boolean> {
    const answer = unlessAborted(
      this.died,
      this.remote.ping().then(() => true),
    );
    for (;;) {
      const before = this.#replies;
      // If it was this thread that was held up, its timer fires before it has read an answer that came in good time.
      if ((await within(ms, answer)) ?? (await within(LAST_LOOK_MS, answer))) return true;
      if (this.#replies === before) return false;
    }
  }

  /** Ends the worker once it has reaped its children, if it still can. */
  async retire(): Promise<void> {
    this.#die("was retired");
    await within(REAP_DEADLINE_MS, Promise.race([this.remote.reap().catch(ignore), this.#host.exited]));
    this.#host.kill();
    await within(REAP_DEADLINE_MS, this.#host.exited);
  }

  /** The first cause is the one that the worker's runs report. */
  kill(cause: string): void {
    this.#die(cause);
    this.#host.kill();
  }

  #die(cause: string, loss: Worker["loss"] = { unit: this }): void {
    this.loss ??= loss;
    this.#death.abort(cause);
  }
}

/** In comlink's terms. A worker that spins can still make calls, but cannot answer one. */
function isReply(message: unknown): boolean {
  return (message as { type?: string } | undefined)?.type === "RAW";
}
