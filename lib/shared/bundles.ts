import type { Port } from "./ports.ts";

/** Enough to share the cost of a write, and few enough that the other side can start on them while more are made. */
const MOST_IN_A_BUNDLE = 32;

/** Sends the messages of one turn of the event loop together. Between processes, each send costs more than its bytes. */
export function inBundles(port: Port): Port {
  let bundle: unknown[] = [];
  const flush = (): void => {
    if (bundle.length > 0) port.send(bundle);
    bundle = [];
  };
  return {
    send(message) {
      if (bundle.push(message) === 1) setImmediate(flush);
      else if (bundle.length === MOST_IN_A_BUNDLE) flush();
    },
    listen: (receive) =>
      port.listen((messages) => {
        for (const message of messages as unknown[]) receive(message);
      }),
  };
}
