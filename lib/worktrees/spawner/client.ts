import { type ChildProcess, fork } from "node:child_process";
import { setMaxListeners } from "node:events";
import { tmpdir } from "node:os";
import { connect, ipcPort } from "../../../protocol/endpoints.ts";
import { ignore } from "../../../protocol/errors.ts";
import { onAbort, unlessAborted } from "../../../protocol/waiting.ts";
import { packageFile } from "../../package-files.ts";
import type { GitCall, GitResult, GitSpawner } from "./process.ts";

const IDLE_MS = 10_000;
/** With V8's default, a busy runner grows to twice the size, and each fork copies its page tables. */
const SMALL_YOUNG_GENERATION = "--max-semi-space-size=1";

interface Link {
  child: ChildProcess;
  runner: GitSpawner;
  gone: AbortSignal;
  calls: number;
  idleTimer?: NodeJS.Timeout;
}

let current: Link | undefined;
let serial = 0;

/** Runs git through the runner process, which starts on demand and leaves when it has been idle for a while. */
export async function runGit(call: GitCall, signal?: AbortSignal): Promise<GitResult> {
  signal?.throwIfAborted();
  if (!current?.child.connected) current = startRunner();
  const link = current;
  const id = ++serial;
  setBusy(link, 1);
  const result = unlessAborted(link.gone, link.runner.run(id, call));
  const forget = onAbort(signal, () => link.runner.cancel(id).catch(ignore));
  try {
    return (
      (await result) ?? {
        exitCode: undefined,
        stdout: "",
        stderr: `the process that runs git ended (${link.gone.reason})`,
      }
    );
  } finally {
    forget();
    setBusy(link, -1);
  }
}

function startRunner(): Link {
  // In a group of its own, so that Ctrl-C stops a batch without cutting short the saving of its worktrees.
  const child = fork(packageFile("dist/git-spawner.js"), {
    cwd: tmpdir(),
    execArgv: [SMALL_YOUNG_GENERATION],
    stdio: "ignore",
    detached: process.platform !== "win32",
  });
  const gone = new AbortController();
  setMaxListeners(0, gone.signal);
  child.on("error", ({ message }) => gone.abort(message)).on("exit", (code, signal) => gone.abort(signal ?? code));
  const runner = connect<object, GitSpawner>(ipcPort(child), {});
  return { child, runner, gone: gone.signal, calls: 0 };
}

/** An idle runner keeps no program alive. */
function setBusy(link: Link, change: 1 | -1): void {
  const { child } = link;
  link.calls += change;
  clearTimeout(link.idleTimer);
  // Bun's channel has no such methods.
  for (const handle of [child, child.channel]) handle?.[link.calls > 0 ? "ref" : "unref"]?.();
  if (link.calls === 0) link.idleTimer = setTimeout(() => child.connected && child.disconnect(), IDLE_MS).unref();
}
