import { Worker } from "node:worker_threads";
import { ipcPort } from "../lib/shared/ports.ts";
import { killChildren } from "./containment/children.ts";
import { serve } from "./serve.ts";

const port = ipcPort(process);
// Libraries that find `process.send` assume that their own parent is listening.
process.send = undefined;

new Worker(new URL("watchdog.js", import.meta.url), { execArgv: [] }).unref();
process.on("disconnect", () => {
  killChildren();
  process.exit(1);
});
serve(port);
