import { EventEmitter, setMaxListeners } from "node:events";
import type { HostApi, WorkerApi } from "../../../protocol/endpoints.ts";
import { poll, unlessAborted, within } from "../../shared/async.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { asBytes, connect, type Port } from "../../shared/ports.ts";
import type { WorkerHost } from "./host.ts";

const BOOT_DEADLINE_MS = 60_000;
const REAP_DEADLINE_MS = 250;
const MEMORY_POLL_MS = 100;
const PING_GRACE_MS = 50;
const PING_EVERY_MS = 250;
/** A shared worker that is silent for this long has stalled, and the runs that can leave it do. */
const STALL_MS = 1500;
const PING_DEADLINE_MS = 30_000;

/** The main thread's handle on one worker. */
export class Worker extends EventEmitter<{ stalled: [] }> {
  readonly remote: WorkerApi;
  readonly attempts: HostApi["attempts"] = {};
  /** The worker's memory use, as last measured during a run. */
  usedMb = 0;
  /** Set on death. `unit` is what died (this worker or its process); `runId` is the run at fault, if known. */
  loss: { unit: object; runId?: string } | undefined;
  isStalled = false;
  readonly #host: WorkerHost;
  readonly #death = new AbortController();
  #repliedAt = 0;
  /** When the ping that a shared worker has not answered yet was sent. */
  #pingedAt: number | undefined;

  constructor(host: WorkerHost) {
    super();
    this.#host = host;
    const port = asBytes(host.port, (error) =>
      this.kill(`sent a message that could not be read (${messageOf(error)})`),
    );
    const listen: Port["listen"] = (receive) =>
      port.listen((message) => {
        if (isReply(message)) this.#repliedAt = performance.now();
        receive(message);
      });
    this.remote = connect<HostApi, WorkerApi>(
      { ...port, listen },
      {
        attempts: this.attempts,
        crashed: async (cause, runId) => this.#die(String(cause), { unit: this, runId }),
      },
    );
    setMaxListeners(0, this.died, this);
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

  /** A time of day until which the worker is sure not to be reported as stalled. */
  get trustedUntil(): number {
    return (this.#pingedAt ?? Date.now()) + STALL_MS / 2;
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
   * Kills the worker if its memory passes the limit, or if it is shared and stops answering pings: a run may block its
   * own worker, but not one that other runs are using. Returns the function that stops watching.
   */
  watch({ limitMb, isShared }: { limitMb: number; isShared: boolean }): () => void {
    const stopMeasuring = poll(MEMORY_POLL_MS, () => this.#checkMemory(limitMb));
    const stopPinging = isShared ? poll(PING_EVERY_MS, () => this.#checkForStall()) : undefined;
    return () => {
      stopMeasuring();
      stopPinging?.();
    };
  }

  /** Pings the worker. The deadline restarts while it replies to earlier calls, since it is busy and not stuck. */
  async answersWithin(ms: number): Promise<boolean> {
    const answer = unlessAborted(
      this.died,
      this.remote.ping().then(() => true),
    );
    for (let left = ms; left > 0; left = this.#repliedAt + ms - performance.now()) {
      if (await within(left, answer)) return true;
      // If our own thread was blocked, the timer can fire before a timely reply is read, so wait briefly once more.
      if (await within(PING_GRACE_MS, answer)) return true;
      if (this.died.aborted) break;
    }
    return false;
  }

  /** Ends the worker once it has reaped its children, if it still can. */
  async retire(): Promise<void> {
    this.#die("was retired");
    // It is killed next, whether or not it could reap.
    await within(REAP_DEADLINE_MS, Promise.race([this.remote.reap().catch(ignore), this.#host.exited]));
    this.#host.kill();
    await within(REAP_DEADLINE_MS, this.#host.exited);
  }

  /** Kills the worker. If it dies of several causes, its runs report the first. */
  kill(cause: string): void {
    this.#die(cause);
    this.#host.kill();
  }

  async #checkMemory(limitMb: number): Promise<void> {
    this.usedMb = ((await this.#host.memoryBytes()) ?? 0) / 2 ** 20;
    if (this.usedMb > limitMb)
      this.kill(`passed its memory limit (memoryLimitMb is ${limitMb}; it used ${Math.ceil(this.usedMb)} MB)`);
  }

  async #checkForStall(): Promise<void> {
    this.#pingedAt = Date.now();
    this.isStalled = !(await this.answersWithin(STALL_MS));
    if (this.isStalled && !this.died.aborted) this.emit("stalled");
    if (this.isStalled && !(await this.answersWithin(PING_DEADLINE_MS))) this.kill("stopped responding");
    this.isStalled = false;
    this.#pingedAt = undefined;
  }

  #die(cause: string, loss: Worker["loss"] = { unit: this }): void {
    this.loss ??= loss;
    this.#death.abort(cause);
  }
}

/** Whether a message is a comlink reply. A blocked worker can still send calls, so only replies show it is alive. */
function isReply(message: unknown): boolean {
  return (message as { type?: string } | undefined)?.type === "RAW";
}
