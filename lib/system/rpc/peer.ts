import { setMaxListeners } from "node:events";
import { createConnection, type Socket } from "node:net";
import { type BirpcReturn, createBirpc } from "birpc";
import * as v from "valibot";
import { Failure } from "../../../protocol/outcome.ts";
import { poll, unlessAborted } from "../../shared/async.ts";
import { failureOf, ignore, SubagentError } from "../../shared/errors.ts";
import { ARGUMENTS, type Methods } from "./methods.ts";
import { channelOver } from "./wire.ts";

type MethodName = keyof Methods;
const MethodName = v.picklist(Object.keys(ARGUMENTS) as MethodName[]);

/** These wait for a user or for a run, so they outlast a suspended process. Only their signals end them early. */
const WITHOUT_DEADLINE: MethodName[] = ["subscribe", "progress", "ask", "checkToolCall", "relayQuestion"];
const PING_MS = 1000;
/** Pings are counted, not timed, so that the time for which this process was itself suspended does not count. */
const MOST_MISSED_PINGS = 10;

/** Each method takes a signal, which ends the wait for its answer but not the other process's work. */
export type Remote = {
  [Name in keyof Methods]: (argument: Parameters<Methods[Name]>[0], signal?: AbortSignal) => ReturnType<Methods[Name]>;
};

export type MethodsFor = (peer: Peer) => Partial<Methods>;

/** The other end of a local socket. Each end can call the other's methods. */
export class Peer {
  /**
   * A call rejects with the other side's own error, with CANCELLED if its signal aborts, and with INTERRUPTED if the
   * connection ends or the other process stops responding.
   */
  readonly remote: Remote;
  /** Aborts when the connection has ended, for any reason. */
  readonly gone: AbortSignal;
  /** Whether the other end closed the connection cleanly. False if the connection broke. */
  hasClosedCleanly = false;
  readonly #socket: Socket;
  readonly #methodsFor: MethodsFor;
  readonly #rpc: BirpcReturn<Record<MethodName, (argument: unknown) => unknown>, object, false>;

  /** Resolves to undefined if nobody listens there. */
  static dial(path: string | undefined, methodsFor: MethodsFor = () => ({})): Promise<Peer | undefined> {
    if (!path) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const socket = createConnection(path, () => resolve(new Peer(socket, methodsFor)));
      socket.on("error", () => resolve(undefined));
    });
  }

  constructor(socket: Socket, methodsFor: MethodsFor) {
    const closed = new AbortController();
    setMaxListeners(0, closed.signal);
    this.#socket = socket;
    this.#methodsFor = methodsFor;
    this.gone = closed.signal;
    // "close" follows every error.
    socket.on("error", ignore).on("close", () => {
      closed.abort();
      // Otherwise birpc would keep each unanswered call, with its argument, for as long as this peer is kept.
      this.#rpc.$close();
    });
    socket.on("end", () => {
      this.hasClosedCleanly = true;
    });
    this.#rpc = createBirpc(
      {},
      {
        ...channelOver(socket),
        proxify: false,
        // No fixed timeout suits slow work, so `#watch` sets the deadlines.
        timeout: -1,
        resolver: (name) => (argument: unknown) => this.#serve(name, argument).catch(throwAsData),
        // A result that cannot be sent fails its call, and not the connection. Only then does birpc name a method.
        onGeneralError: (_error, method) => method !== undefined,
      },
    );
    const calls = MethodName.options.map((name) => [
      name,
      (argument: unknown, signal?: AbortSignal) => this.#call(name, argument, signal),
    ]);
    this.remote = Object.fromEntries(calls);
  }

  /** What has been sent is still delivered, but a process that does not read it cannot keep this one alive. */
  close(): void {
    this.#socket.unref().destroySoon();
  }

  async #serve(name: string, argument: unknown): Promise<unknown> {
    const methods = { ping: async () => {}, ...this.#methodsFor(this) };
    if (!v.is(MethodName, name) || !methods[name])
      throw new SubagentError("AGENT_FAILED", `That process does not serve "${name}".`);
    return methods[name](v.parse(ARGUMENTS[name], argument) as never);
  }

  async #call(name: MethodName, argument: unknown, signal: AbortSignal | undefined): Promise<unknown> {
    const silence = new AbortController();
    const stopWatching = WITHOUT_DEADLINE.includes(name) ? ignore : this.#watch(() => silence.abort());
    const ended = AbortSignal.any([this.gone, silence.signal, ...(signal ? [signal] : [])]);
    const called = this.#rpc.$call(name, argument).then(
      (result) => ({ result }),
      (thrown) => (this.gone.aborted ? undefined : throwAsError(thrown)),
    );
    const reply = await unlessAborted(ended, called).finally(stopWatching);
    if (reply) return reply.result;
    if (signal?.aborted) throw new SubagentError("CANCELLED", "The call was cancelled.");
    throw new SubagentError("INTERRUPTED", `The process that was asked ${this.#whyUnanswered()}.`);
  }

  #whyUnanswered(): string {
    if (!this.gone.aborted) return "does not respond. If it is suspended, resume it";
    if (this.#socket.bytesRead > 0) return "has ended. Try again";
    // An older release hangs up at our first message, which looks the same as a process that has just ended.
    return "has ended, or is older than the last update of pi-subagent-pool. Try again, or else end or restart that process";
  }

  /** Pings the other process until the returned function is called. Slow work is fine, as long as the process responds. */
  #watch(onSilence: () => void): () => void {
    let missed = 0;
    const onAnswer = (): void => {
      missed = 0;
    };
    return poll(PING_MS, async () => {
      if (missed === MOST_MISSED_PINGS) onSilence();
      // One ping is out at a time. One that fails counts as missed.
      if (missed === 0) this.#rpc.$call("ping", {}).then(onAnswer, ignore);
      missed++;
    });
  }
}

/** JSON would drop an error's message, so it crosses the socket as a `Failure`. */
function throwAsData(error: unknown): never {
  throw failureOf(error, "INTERNAL_ERROR");
}

function throwAsError(thrown: unknown): never {
  if (v.is(Failure, thrown)) throw new SubagentError(thrown.code, thrown.message);
  const reason = thrown instanceof Error ? thrown.message : "The process that was asked could not send its answer.";
  throw new SubagentError("INTERNAL_ERROR", reason);
}
