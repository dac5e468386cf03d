import { MessageChannel } from "node:worker_threads";
import { Piscina } from "piscina";
import { threadPort } from "../../protocol/endpoints.ts";
import { ignore, messageOf } from "../../protocol/errors.ts";
import { packageFile } from "../package-files.ts";
import type { Host } from "./host.ts";

/** Far above any `memoryLimitMb`. A thread that reaches V8's own limit can abort the whole process. */
const HARD_HEAP_LIMIT_MB = 32_768;
/** V8's default adds 10 MB to every worker and boots no faster. Less saves 2 MB, and slows boots and batches. */
const YOUNG_GENERATION_MB = 6;

/**
 * Piscina starts, watches and ends the thread. Each thread has an instance to itself, because a shared one can neither
 * retire a chosen thread nor pace their boots; `Pool` does that, for processes as well.
 */
export function startHost(): Host {
  const piscina = new Piscina({
    filename: packageFile("dist/thread.js"),
    minThreads: 0,
    maxThreads: 1,
    // With atomics, an idle thread's timers and ports would freeze.
    atomics: "disabled",
    recordTiming: false,
    execArgv: [],
    resourceLimits: { maxOldGenerationSizeMb: HARD_HEAP_LIMIT_MB, maxYoungGenerationSizeMb: YOUNG_GENERATION_MB },
  });
  const { port1, port2 } = new MessageChannel();
  const exit = Promise.withResolvers<string>();
  const died = (error: unknown): void => {
    const code = /^worker exited with code: (\d+)$/.exec(messageOf(error))?.[1];
    // What the thread posted last is still in the port, and is delivered in this turn of the event loop.
    setImmediate(exit.resolve, code ? `exited with code ${code}` : `failed (${messageOf(error)})`);
  };
  piscina
    .on("error", died)
    .run(port2, { transferList: [port2] })
    .catch(died);
  const [thread] = piscina.threads;
  // A thread that dies before it takes its task would leave that task pending for ever.
  thread?.once("exit", (code) => died(`worker exited with code: ${code}`));

  return {
    port: threadPort(port1, ({ message }) => exit.resolve(`sent a message that could not be read (${message})`)),
    exited: exit.promise,
    async memoryBytes() {
      const heap = await thread?.getHeapStatistics().catch(ignore);
      return heap && heap.used_heap_size + heap.external_memory;
    },
    kill() {
      // Not awaited: a thread inside a blocking call ends only when the call returns.
      piscina.destroy().catch(ignore);
      port1.close();
    },
  };
}
