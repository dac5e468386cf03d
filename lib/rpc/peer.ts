import { setMaxListeners } from "node:events";
import { createConnection, type Socket } from "node:net";
import split from "split2";
import * as v from "valibot";
import { ErrorCode } from "../../protocol/outcome.ts";
import { unlessAborted } from "../shared/async.ts";
import { ignore, messageOf, SubagentError } from "../shared/errors.ts";
import { connect, type Port } from "../shared/ports.ts";
import { ARGUMENTS, type Methods } from "./methods.ts";

const NAMES = Object.keys(ARGUMENTS) as (keyof Methods)[];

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

export type MethodsFor = (peer: Peer) => Partial<Methods>;

/** The other end of a local socket. Each end can call the other's methods, as lines of JSON. */
export class Peer {
  /** A call rejects with the other side's own error, or with INTERRUPTED if the connection ends first. */
  readonly remote: Methods;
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
    [this.#socket, this.gone] = [socket, closed.signal];
    socket.on("error", ignore).on("close", () => closed.abort());
    socket.on("end", () => {
      this.hasClosedCleanly = true;
    });
    const local = forEachMethod((name, argument) => {
      const method = methodsFor(this)[name];
      if (!method) throw new SubagentError("AGENT_FAILED", `That process does not serve "${name}".`);
      return method(v.parse(ARGUMENTS[name], argument) as never);
    });
    const other = connect<Methods, Methods>(portOf(socket), local);
    this.remote = forEachMethod(async (name, argument) => {
      const called = other[name](argument as never).then((result) => ({ result }), rethrowWithCode);
      const reply = await unlessAborted(this.gone, called);
      if (!reply) throw new SubagentError("INTERRUPTED", "The process that was asked has ended. Try again.");
      return reply.result;
    });
  }

  close(): void {
    this.#socket.destroySoon();
  }
}

function forEachMethod(call: (name: keyof Methods, argument: unknown) => Promise<unknown>): Methods {
  return Object.fromEntries(NAMES.map((name) => [name, async (argument: unknown) => call(name, argument)])) as never;
}

function portOf(socket: Socket): Port {
  const messages = socket.pipe(split(JSON.parse)).on("error", () => socket.destroy());
  return {
    send: (message) => void (socket.writable && socket.write(`${JSON.stringify(message)}\n`)),
    listen: (receive) =>
      messages.on("data", (message) => (v.is(Message, message) ? receive(message) : socket.destroy())),
  };
}

/** Comlink carries only an error's message. A `SubagentError` has its code at the start of that. */
function rethrowWithCode(error: unknown): never {
  const [, code, reason = ""] = /^(\w+): (.*)$/s.exec(messageOf(error)) ?? [];
  throw v.is(ErrorCode, code) ? new SubagentError(code, reason) : new SubagentError("INTERNAL_ERROR", messageOf(error));
}
