import type { Port } from "./ports.ts";

/** Large enough to amortise a write, and small enough that the receiver can start while more messages are made. */
const MOST_AT_ONCE = 32;

/** Sends the messages of one turn of the event loop together. Between processes, each send costs more than its bytes. */
export function batchingPort(port: Port): Port {
  let queued: unknown[] = [];
  const flush = (): void => {
    if (queued.length > 0) port.send(queued);
    queued = [];
  };
  return {
    send(message) {
      queued.push(message);
      if (queued.length === 1) setImmediate(flush);
      else if (queued.length === MOST_AT_ONCE) flush();
    },
    listen: (receive) =>
      port.listen((messages) => {
        for (const message of messages as unknown[]) receive(message);
      }),
  };
}
