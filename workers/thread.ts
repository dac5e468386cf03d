import type { MessagePort } from "node:worker_threads";
import { serve } from "./serve.ts";

/** The piscina task. It lasts as long as the thread, so it rejects exactly when the thread dies. */
export default function serveThread(port: MessagePort): Promise<never> {
  serve({ send: (message) => port.postMessage(message), listen: (receive) => port.on("message", receive) });
  return new Promise(() => {});
}
