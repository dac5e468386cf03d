import { type ChildProcess, type ForkOptions, fork } from "node:child_process";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { packageFile } from "../package-files.ts";
import type { Port } from "../shared/ports.ts";

const STDERR_TAIL = 600;

/** What runs the worker code: a thread of the pool's process, or a process of its own. */
export interface Host {
  readonly port: Port;
  /** The same for all the workers that one fatal signal would end. */
  readonly process: object;
  /** Never rejects. */
  readonly exited: Promise<Exit>;
  /** Answers even while the worker spins. Undefined when it cannot be measured. */
  memoryBytes(): Promise<number | undefined>;
  kill(): void;
}

export interface Exit {
  /** A phrase that can follow "The worker". */
  how: string;
  /** Its whole process was struck down, which need not be this worker's doing. */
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
    // A group of its own keeps the terminal's Ctrl-C away. Windows ends only attached children with their parent.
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

/** Only Node and the C library see these. Each run has an environment of its own. */
function workerEnvironment(): NodeJS.ProcessEnv {
  const caches = process.env.NODE_COMPILE_CACHE || join(tmpdir(), "node-compile-cache");
  return {
    // Left to itself, glibc keeps the large buffers of every boot: about 10 MB for each thread.
    MALLOC_MMAP_THRESHOLD_: String(128 * 1024),
    ...process.env,
    // Apart from Pi's. A worker edits some of Pi's files as it loads them, and each would evict the other's entries.
    NODE_COMPILE_CACHE: join(caches, "pi-subagent-pool"),
  };
}
