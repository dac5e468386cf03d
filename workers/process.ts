import { Worker } from "node:worker_threads";
import { ignore } from "../protocol/errors.ts";
import { killChildren } from "./containment/spawns.ts";
import { serve } from "./serve.ts";

const send = (process.send as NonNullable<typeof process.send>).bind(process);
// Libraries that find `process.send` assume that their own parent is listening.
process.send = undefined;

new Worker(new URL("watchdog.js", import.meta.url), { execArgv: [] }).unref();
process.on("disconnect", () => {
  killChildren();
  process.exit(1);
});
serve({
  send: (message) => send(message, undefined, undefined, ignore),
  listen: (receive) => process.on("message", receive),
});
