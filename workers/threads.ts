// The process that hosts the thread workers. Its main thread runs no user code, so it is always responsive.

import { flushCompileCache } from "node:module";
import { setImmediate as nextTurn } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { MessageChannel, type Worker } from "node:worker_threads";
import { Piscina } from "piscina";
import { batchingPort } from "../lib/shared/batching-port.ts";
import { ignore, messageOf } from "../lib/shared/errors.ts";
import { restrainHeapGrowth } from "../lib/shared/heap.ts";
import { channelsOf, connect, ipcPort } from "../lib/shared/ports.ts";
import type { ThreadsApi } from "../protocol/endpoints.ts";
import { prepareForThreads } from "./boot/import-pi.ts";

/** Far above any `memoryLimitMb`. A thread that reaches V8's own limit can abort the whole process. */
const HARD_HEAP_LIMIT_MB = 32_768;

const channel = channelsOf(batchingPort(ipcPort(process)));
const running = new Map<number, { piscina: Piscina; thread: Worker | undefined }>();

const api: ThreadsApi = {
  async run(id) {
    // One Piscina instance for each thread, because a shared one can neither end a chosen thread nor pace their boots.
    const piscina = new Piscina({
      filename: fileURLToPath(new URL("thread.js", import.meta.url)),
      minThreads: 0,
      maxThreads: 1,
      // With atomics, an idle thread's timers and ports would freeze.
      atomics: "disabled",
      recordTiming: false,
      execArgv: [],
      resourceLimits: { maxOldGenerationSizeMb: HARD_HEAP_LIMIT_MB },
    });
    const { port1, port2 } = new MessageChannel();
    const outside = channel(id);
    outside.listen((message) => port1.postMessage(message));
    port1.on("message", outside.send);

    const death = Promise.withResolvers<unknown>();
    piscina
      .on("error", death.resolve)
      .run(port2, { transferList: [port2] })
      .catch(death.resolve);
    const [thread] = piscina.threads;
    // A thread that dies before it takes its task would leave that task pending for ever.
    thread?.once("exit", (code) => death.resolve(`worker exited with code: ${code}`));
    running.set(id, { piscina, thread });

    const reason = messageOf(await death.promise);
    // What the thread posted last is still in the port, and is delivered in this turn of the event loop.
    await nextTurn();
    void api.end(id);
    outside.close();
    port1.close();
    const code = /^worker exited with code: (\d+)$/.exec(reason)?.[1];
    return code ? `exited with code ${code}` : `failed (${reason})`;
  },

  async memoryBytes(id) {
    // This fails if the thread has just ended, which `run` reports.
    const heap = await running.get(id)?.thread?.getHeapStatistics().catch(ignore);
    return heap && heap.used_heap_size + heap.external_memory;
  },

  async end(id) {
    // Not awaited: a thread inside a blocking call ends only when the call returns. `run` reports how it ended.
    running.get(id)?.piscina.destroy().catch(ignore);
    running.delete(id);
  },
};

prepareForThreads(process.argv[2] as string);
flushCompileCache();
restrainHeapGrowth();
// Pi has died. Use SIGKILL, because `process.exit` would wait for every thread.
process.on("disconnect", () => process.kill(process.platform === "win32" ? process.pid : -process.pid, "SIGKILL"));
export const link: unknown = connect(channel(0), api);
