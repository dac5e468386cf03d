import type { MessagePort } from "node:worker_threads";
import { threadPort } from "../lib/shared/ports.ts";
import { serve } from "./serve.ts";

/** The piscina task. It lasts as long as the thread, so it rejects exactly when the thread dies. */
export default function serveThread(port: MessagePort): Promise<never> {
  serve(threadPort(port));
  return new Promise(() => {});
}
