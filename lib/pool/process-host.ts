import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { execa } from "execa";
import { ipcPort } from "../../protocol/endpoints.ts";
import { ignore } from "../../protocol/errors.ts";
import { packageFile } from "../package-files.ts";
import type { Host } from "./host.ts";

const STDERR_TAIL = 600;
/** What a booted worker keeps resident beyond its heap and buffers: Node itself, compiled code and stacks. */
const RUNTIME_BYTES = 96 * 2 ** 20;

export function startHost(): Host {
  const subprocess = execa(
    process.execPath,
    ["--max-old-space-size=32768", "--max-semi-space-size=2", packageFile("dist/process.js")],
    {
      cwd: tmpdir(),
      stdio: ["ignore", "ignore", "pipe", "pipe"],
      ipc: true,
      buffer: false,
      reject: false,
      // A group of its own keeps the terminal's Ctrl-C away. Windows ends only attached children with their parent.
      detached: process.platform !== "win32",
      cleanup: false,
    },
  );
  const child = subprocess.nodeChildProcess;

  let stderr = "";
  child.stderr?.on("data", (chunk) => {
    stderr = (stderr + chunk).slice(-STDERR_TAIL);
  });
  let residentBytes: number | undefined;
  const watchdog = child.stdio?.[3] as Readable | undefined;
  if (watchdog) {
    createInterface(watchdog)
      .on("error", ignore)
      .on("line", (line) => {
        residentBytes = Number(line);
      });
  }

  const exited = new Promise<string>((resolve) => {
    // The subprocess's own promise also waits for pipes, which a command of the worker may hold open.
    child.once("exit", (code, signal) => {
      const cause = signal ? `was killed by ${signal}` : `exited with code ${code}`;
      setImmediate(() => resolve(stderr.trim() ? `${cause} (${stderr.trim()})` : cause));
    });
    subprocess.then(({ shortMessage }) => setImmediate(() => setImmediate(resolve, `failed (${shortMessage})`)));
  });

  return {
    port: ipcPort(child),
    exited,
    memoryBytes: async () => residentBytes && residentBytes - RUNTIME_BYTES,
    kill: () => void subprocess.kill("SIGKILL"),
  };
}
