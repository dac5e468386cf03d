import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { ignore } from "../../shared/errors.ts";
import { ipcPort } from "../../shared/ports.ts";
import { startProcess, type WorkerHost } from "./host.ts";

/** What a booted worker keeps resident beyond its heap and buffers: Node itself, compiled code and stacks. */
const RUNTIME_BYTES = 96 * 2 ** 20;

export function startProcessHost(): WorkerHost {
  const { child, exited } = startProcess("dist/process.js", [], {
    cwd: tmpdir(),
    execArgv: ["--max-old-space-size=32768", "--max-semi-space-size=2"],
    stdio: ["ignore", "ignore", "pipe", "pipe", "ipc"],
  });
  let residentBytes: number | undefined;
  // A thread of the worker prints its memory use, even while the main thread is blocked. `exited` reports a broken pipe.
  const watchdog = child.stdio?.[3] as Readable | undefined;
  if (watchdog) {
    createInterface(watchdog)
      .on("error", ignore)
      .on("line", (line) => {
        residentBytes = Number(line);
      });
  }
  return {
    port: ipcPort(child),
    process: child,
    exited,
    memoryBytes: async () => residentBytes && residentBytes - RUNTIME_BYTES,
    kill: () => void child.kill("SIGKILL"),
  };
}
