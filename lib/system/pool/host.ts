import { type ChildProcess, type ForkOptions, fork } from "node:child_process";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { packageFile } from "../../package-files.ts";
import type { Port } from "../../shared/ports.ts";

const STDERR_TAIL = 600;

/** What runs the worker code: a thread of the pool's process, or a process of its own. */
export interface WorkerHost {
  readonly port: Port;
  /** Identifies the OS process. Workers that one fatal signal would end together share this object. */
  readonly process: object;
  /** Resolves when the worker has exited. It never rejects. */
  readonly exited: Promise<Exit>;
  /** The worker's memory use, available even if its event loop is blocked. Undefined if it cannot be measured. */
  memoryBytes(): Promise<number | undefined>;
  kill(): void;
}

export interface Exit {
  /** A phrase that can follow "The worker". */
  how: string;
  /** The worker's whole process died, which another worker in that process may have caused. */
  isProcessLost?: boolean;
}

export function startProcess(
  script: string,
  args: string[],
  options: ForkOptions = {},
): { child: ChildProcess; exited: Promise<Exit> } {
  const child = fork(packageFile(script), args, {
    env: workerEnvironment(),
    execArgv: [],
    stdio: ["ignore", "ignore", "pipe", "ipc"],
    serialization: "advanced",
    // A separate process group does not get the terminal's Ctrl-C. On Windows the child stays attached, because only
    // attached children end with their parent there.
    detached: process.platform !== "win32",
    ...options,
  });
  let stderr = "";
  child.stderr?.on("data", (chunk) => {
    stderr = (stderr + chunk).slice(-STDERR_TAIL);
  });
  const exited = new Promise<Exit>((resolve) => {
    // "close" would also wait for pipes, which a command of the worker may hold open.
    child.once("exit", async (code, signal) => {
      await nextTurn();
      for (const stream of child.stdio) stream?.destroy();
      const how = signal ? `was killed by ${signal}` : `exited with code ${code}`;
      resolve({ how: stderr.trim() ? `${how} (${stderr.trim()})` : how, isProcessLost: !!signal });
    });
    child.on("error", ({ message }) => resolve({ how: `failed (${message})` }));
  });
  return { child, exited };
}

/** The worker process's environment. It affects only Node and the C library, since each run gets its own. */
function workerEnvironment(): NodeJS.ProcessEnv {
  const caches = process.env.NODE_COMPILE_CACHE || join(tmpdir(), "node-compile-cache");
  return {
    // By default, glibc keeps the large buffers of every boot: about 10 MB for each thread.
    MALLOC_MMAP_THRESHOLD_: String(128 * 1024),
    ...process.env,
    // Workers need a cache separate from Pi's. They edit some of Pi's files while loading them, so in a shared cache
    // the two versions would evict each other.
    NODE_COMPILE_CACHE: join(caches, "pi-subagent-pool"),
  };
}
