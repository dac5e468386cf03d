import type { Port } from "./ports.ts";

/** Large enough to amortise a write, and small enough that the receiver can start while more messages are made. */
const MAX_BUNDLE_SIZE = 32;

/** Sends the messages of one turn of the event loop together. Between processes, each send costs more than its bytes. */
export function batchingPort(port: Port): Port {
  let bundle: unknown[] = [];
  const flush = (): void => {
    if (bundle.length > 0) port.send(bundle);
    bundle = [];
  };
  return {
    send(message) {
      if (bundle.push(message) === 1) setImmediate(flush);
      else if (bundle.length === MAX_BUNDLE_SIZE) flush();
    },
    listen: (receive) =>
      port.listen((messages) => {
        for (const message of messages as unknown[]) receive(message);
      }),
  };
}
