import type { ThreadsApi } from "../../../protocol/endpoints.ts";
import { batchingPort } from "../../shared/batching-port.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { channelsOf, connect, ipcPort } from "../../shared/ports.ts";
import { type Exit, startProcess, type WorkerHost } from "./host.ts";

/**
 * Applies to every thread of the process, including its main thread. V8's default adds 10 MB to every worker and boots
 * no faster, and in a long batch it adds 100 MB to the thread that relays their messages. A smaller value saves 2 MB a
 * worker, but slows boots and batches.
 */
const SMALL_YOUNG_GENERATION = "--max-semi-space-size=2";

/** Returns the function that starts a pool's threads. */
export function threadHosts(piModules: string[]): () => WorkerHost {
  let current: ThreadsProcess | undefined;
  return () => {
    if (!current || current.isOver) current = new ThreadsProcess(piModules);
    return current.startThread();
  };
}

/** The process that holds a pool's threads. It is killed with the last one, which frees their memory and zombies. */
class ThreadsProcess {
  isOver = false;
  readonly #started: ReturnType<typeof startProcess>;
  readonly #channel: ReturnType<typeof channelsOf>;
  readonly #remote: ThreadsApi;
  readonly #threads = new Map<number, (exit: Exit) => void>();
  #serial = 0;

  constructor(piModules: string[]) {
    this.#started = startProcess("dist/threads.js", piModules, { execArgv: [SMALL_YOUNG_GENERATION] });
    this.#channel = channelsOf(batchingPort(ipcPort(this.#started.child)));
    this.#remote = connect<object, ThreadsApi>(this.#channel(0), {});
    this.#started.exited.then(({ how }) => {
      this.isOver = true;
      for (const end of this.#threads.values()) end({ how, isProcessLost: true });
    });
  }

  startThread(): WorkerHost {
    const id = ++this.#serial;
    const port = this.#channel(id);
    const { promise: exited, resolve } = Promise.withResolvers<Exit>();
    this.#threads.set(id, resolve);
    this.#remote.run(id).then(
      (how) => resolve({ how }),
      (error) => resolve({ how: `failed (${messageOf(error)})` }),
    );
    const kill = (): void => {
      if (!this.#threads.delete(id)) return;
      port.close();
      if (this.#threads.size > 0 && !this.isOver) {
        // The thread's ending is reported through `exited`, and not by this call.
        this.#remote.end(id).catch(ignore);
        return;
      }
      this.isOver = true;
      this.#started.child.kill("SIGKILL");
      resolve(this.#started.exited);
    };
    return { port, process: this, exited, kill, memoryBytes: () => this.#remote.memoryBytes(id) };
  }
}
