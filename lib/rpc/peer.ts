import { setMaxListeners } from "node:events";
import { createConnection, type Socket } from "node:net";
import split from "split2";
import * as v from "valibot";
import type { Failure } from "../../protocol/outcome.ts";
import { unlessAborted } from "../shared/async.ts";
import { failureOf, ignore, SubagentError } from "../shared/errors.ts";
import type { Port } from "../shared/ports.ts";
import { connect } from "../shared/ports.ts";
import type { AnswerTo, ArgumentsOf, Handlers, Order } from "./methods.ts";
import { obey } from "./methods.ts";

const Message = v.object({ id: v.string(), argumentList: v.optional(v.array(v.object({}))) });

interface Api {
  obey(order: Order, args: unknown): Promise<{ answer?: unknown; failure?: Failure }>;
}

/** The other end of a local socket. Either end may give orders, as lines of JSON. */
export class Peer {
  readonly #socket: Socket;
  readonly #remote: Api;
  readonly #hangUp = new AbortController();
  readonly gone: AbortSignal = this.#hangUp.signal;
  /** Whether the other end has closed the connection in good order, as opposed to its breaking. */
  hasHungUp = false;

  /** Undefined if nobody answers there. */
  static dial(path: string | undefined, handlers: Handlers = {}): Promise<Peer | undefined> {
    if (!path) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const socket = createConnection(path, () => resolve(new Peer(socket, () => handlers)));
      socket.on("error", () => resolve(undefined));
    });
  }

  constructor(socket: Socket, handlersFor: (peer: Peer) => Handlers) {
    this.#socket = socket;
    setMaxListeners(0, this.gone);
    const handlers = handlersFor(this);
    socket.on("error", ignore).on("close", () => this.#hangUp.abort());
    socket.on("end", () => {
      this.hasHungUp = true;
    });
    const messages = socket.pipe(split(JSON.parse)).on("error", () => socket.destroy());
    const port: Port = {
      send: (message) => void (socket.writable && socket.write(`${JSON.stringify(message)}\n`)),
      // Comlink would throw, where nobody can catch it, at a message that is not its own.
      listen: (receive) =>
        messages.on("data", (message) => (v.is(Message, message) ? receive(message) : socket.destroy())),
    };
    this.#remote = connect<Api, Api>(port, {
      obey: (order, args) =>
        obey(handlers, order, args).then(
          (answer) => ({ answer }),
          (error) => ({ failure: failureOf(error, "INTERNAL_ERROR") }),
        ),
    });
  }

  /** Rejects with the other side's own error, or with INTERRUPTED if it goes first. */
  async ask<O extends Order>(order: O, args: ArgumentsOf<O>): Promise<AnswerTo<O>> {
    const reply = await unlessAborted(this.gone, this.#remote.obey(order, args));
    if (!reply) throw new SubagentError("INTERRUPTED", "The process that was asked has ended. Try again.");
    if (reply.failure) throw new SubagentError(reply.failure.code, reply.failure.message);
    return reply.answer as AnswerTo<O>;
  }

  close(): void {
    this.#socket.destroySoon();
  }
}
