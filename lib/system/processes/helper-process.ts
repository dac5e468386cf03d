// Work that would pause Pi is done in helper processes: starting git, and copying many files.

import { type ChildProcess, fork } from "node:child_process";
import { setMaxListeners } from "node:events";
import { tmpdir } from "node:os";
import { packageFile } from "../../package-files.ts";
import { onAbort, unlessAborted } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { connect, ipcPort } from "../../shared/ports.ts";

const IDLE_MS = 10_000;
const EXIT_GRACE_MS = 100;

interface HelperApi<Call, Result> {
  run(id: number, call: Call): Promise<Result>;
  cancel(id: number): Promise<void>;
}

interface Connection<Call, Result> {
  child: ChildProcess;
  api: HelperApi<Call, Result>;
  exited: AbortSignal;
  calls: number;
  idleTimer?: NodeJS.Timeout;
}

/** The caller's side of a helper process, which starts on demand and exits when it has been idle for a while. */
export class HelperProcess<Call, Result> {
  readonly #entry: string;
  readonly #execArgv: string[];
  readonly #env: NodeJS.ProcessEnv;
  #connection: Connection<Call, Result> | undefined;
  #serial = 0;

  constructor(entry: string, execArgv: string[] = [], env: NodeJS.ProcessEnv = {}) {
    this.#entry = entry;
    this.#execArgv = execArgv;
    this.#env = env;
  }

  /** The signal cancels the work in the helper. The call settles only once that work has stopped. */
  async run(call: Call, signal?: AbortSignal): Promise<Result> {
    signal?.throwIfAborted();
    if (!this.#connection?.child.connected) this.#connection = this.#start();
    const connection = this.#connection;
    const { api, exited } = connection;
    const id = ++this.#serial;
    countCall(connection, 1);
    const answered = api.run(id, call).then((result) => ({ result }));
    // If the helper cannot cancel, the call below still gets its answer or its exit.
    const forget = onAbort(signal, () => api.cancel(id).catch(ignore));
    try {
      const answer = await unlessAborted(exited, answered);
      if (answer) return answer.result;
      throw new SubagentError("WORKTREE_FAILED", `the helper process ${this.#entry} ended (${exited.reason})`);
    } finally {
      forget();
      countCall(connection, -1);
    }
  }

  #start(): Connection<Call, Result> {
    // The helper has its own process group, so that Ctrl-C stops a batch without interrupting the saving of worktrees.
    const child = fork(packageFile(`dist/${this.#entry}.js`), {
      cwd: tmpdir(),
      execArgv: this.#execArgv,
      env: { ...process.env, ...this.#env },
      stdio: "ignore",
      detached: process.platform !== "win32",
    });
    const exit = new AbortController();
    setMaxListeners(0, exit.signal);
    child.on("error", ({ message }) => exit.abort(message)).on("exit", (code, signal) => exit.abort(signal ?? code));
    return { child, api: connect(ipcPort(child), {}), exited: exit.signal, calls: 0 };
  }
}

/** Serves calls in the helper until its caller disconnects. Keep the result: comlink closes if it is collected. */
export function serveCalls<Call, Result>(perform: (call: Call, signal: AbortSignal) => Promise<Result>): unknown {
  const running = new Map<number, AbortController>();
  const api: HelperApi<Call, Result> = {
    run(id, call) {
      const controller = new AbortController();
      running.set(id, controller);
      return perform(call, controller.signal).finally(() => running.delete(id));
    },
    cancel: async (id) => running.get(id)?.abort(),
  };
  process.on("disconnect", () => {
    for (const controller of running.values()) controller.abort();
    // With its work cancelled, the helper ends by itself. `process.exit` is no fallback: on Node 24 it waits for ever if
    // V8 is compiling in the background and needs a garbage collection.
    setTimeout(() => process.kill(process.pid, "SIGKILL"), EXIT_GRACE_MS).unref();
  });
  return connect(ipcPort(process), api);
}

/** Counts the calls in progress. An idle helper is unreferenced, so that it does not keep this process alive. */
function countCall(connection: Omit<Connection<never, never>, "api">, change: 1 | -1): void {
  const { child } = connection;
  connection.calls += change;
  clearTimeout(connection.idleTimer);
  // The calls are optional because Bun's channel has no `ref` or `unref`.
  for (const handle of [child, child.channel]) {
    if (connection.calls > 0) handle?.ref?.();
    else handle?.unref?.();
  }
  if (connection.calls > 0) return;
  connection.idleTimer = setTimeout(() => {
    if (child.connected) child.disconnect();
  }, IDLE_MS).unref();
}
