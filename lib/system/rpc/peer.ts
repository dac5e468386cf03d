import { setMaxListeners } from "node:events";
import { createConnection, type Socket } from "node:net";
import * as v from "valibot";
import { ErrorCode } from "../../../protocol/outcome.ts";
import { poll, unlessAborted } from "../../shared/async.ts";
import { ignore, messageOf, SubagentError } from "../../shared/errors.ts";
import { connect, type Port } from "../../shared/ports.ts";
import { onLines } from "../../shared/text/lines.ts";
import { ARGUMENTS, type Methods } from "./methods.ts";

const NAMES = Object.keys(ARGUMENTS) as (keyof Methods)[];

/** These wait for a user or for a run, so they outlast a suspended process. Only their signals end them early. */
const WITHOUT_DEADLINE: (keyof Methods)[] = ["subscribe", "progress", "ask", "checkToolCall", "relayQuestion"];
const PING_MS = 1000;
/** Pings are counted, not timed, so that the time for which this process was itself suspended does not count. */
const MOST_MISSED_PINGS = 10;

/** The only messages that are passed to Comlink. Any other would make it throw an error that we cannot catch. */
const Message = v.union([
  v.object({
    id: v.string(),
    type: v.literal("APPLY"),
    path: v.strictTuple([v.picklist(NAMES)]),
    argumentList: v.strictTuple([v.object({ type: v.literal("RAW") })]),
  }),
  v.object({ id: v.string(), type: v.literal("RAW") }),
  v.object({ id: v.string(), type: v.literal("HANDLER"), name: v.literal("throw"), value: v.object({}) }),
]);

/** Each method takes a signal, which ends the wait for its answer but not the other process's work. */
export type Remote = {
  [Name in keyof Methods]: (argument: Parameters<Methods[Name]>[0], signal?: AbortSignal) => ReturnType<Methods[Name]>;
};

export type MethodsFor = (peer: Peer) => Partial<Methods>;

/** The other end of a local socket. Each end can call the other's methods, as lines of JSON. */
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
    this.gone = closed.signal;
    socket.on("error", ignore).on("close", () => closed.abort());
    socket.on("end", () => {
      this.hasClosedCleanly = true;
    });
    const local = forEachMethod((name, argument) => {
      const method = { ping: async () => {}, ...methodsFor(this) }[name];
      if (!method) throw new SubagentError("AGENT_FAILED", `That process does not serve "${name}".`);
      return method(v.parse(ARGUMENTS[name], argument) as never);
    });
    const other = connect<Methods, Methods>(portOf(socket), local);
    this.remote = forEachMethod(async (name, argument, signal) => {
      const silence = new AbortController();
      const stopWatching = WITHOUT_DEADLINE.includes(name) ? ignore : watch(other, () => silence.abort());
      const ended = AbortSignal.any([this.gone, silence.signal, ...(signal ? [signal] : [])]);
      const called = other[name](argument as never).then((result) => ({ result }), rethrowWithCode);
      const reply = await unlessAborted(ended, called).finally(stopWatching);
      if (reply) return reply.result;
      if (signal?.aborted) throw new SubagentError("CANCELLED", "The call was cancelled.");
      const problem = this.gone.aborted ? "has ended. Try again" : "does not respond. If it is suspended, resume it";
      throw new SubagentError("INTERRUPTED", `The process that was asked ${problem}.`);
    });
  }

  /** What has been sent is still delivered, but a process that does not read it cannot keep this one alive. */
  close(): void {
    this.#socket.unref().destroySoon();
  }
}

/** Pings the other process until the returned function is called. Slow work is fine, as long as the process responds. */
function watch(other: Methods, onSilence: () => void): () => void {
  let missed = 0;
  return poll(PING_MS, async () => {
    if (missed === MOST_MISSED_PINGS) onSilence();
    if (missed++ > 0) return;
    other.ping({}).then(() => {
      missed = 0;
    }, ignore);
  });
}

function forEachMethod(call: (name: keyof Methods, ...args: [unknown, AbortSignal?]) => Promise<unknown>): Remote {
  const methods = NAMES.map((name) => [name, async (...args: [unknown, AbortSignal?]) => call(name, ...args)]);
  return Object.fromEntries(methods);
}

function portOf(socket: Socket): Port {
  const read = (line: string, receive: (message: unknown) => void): unknown => {
    const { success, output } = v.safeParse(v.pipe(v.string(), v.parseJson()), line);
    return success && v.is(Message, output) && !socket.destroyed ? receive(output) : socket.destroy();
  };
  return {
    send: (message) => void (socket.writable && socket.write(`${JSON.stringify(message)}\n`)),
    listen: (receive) => onLines(socket, (line) => read(line, receive)),
  };
}

/** Comlink carries only an error's message. A `SubagentError` has its code at the start of that. */
function rethrowWithCode(error: unknown): never {
  const [, code, reason = ""] = /^(\w+): (.*)$/s.exec(messageOf(error)) ?? [];
  throw v.is(ErrorCode, code) ? new SubagentError(code, reason) : new SubagentError("INTERNAL_ERROR", messageOf(error));
}
