import { flushCompileCache } from "node:module";
import { setImmediate as nextTurn } from "node:timers/promises";
import { inspect } from "node:util";
import * as v from "valibot";
import { ignore } from "../lib/shared/errors.ts";
import { IN_WORKER, type Sdk } from "../lib/shared/pi/sdk.ts";
import { asBytes, connect, type Port } from "../lib/shared/ports.ts";
import type { AttemptHost, HostApi, WorkerApi } from "../protocol/endpoints.ts";
import { Job } from "../protocol/job.ts";
import { WorkerAttempt } from "./attempt.ts";
import { importPi } from "./boot/import-pi.ts";
import { childrenReaped } from "./containment/children.ts";
import { followRunDirectory } from "./containment/directory.ts";
import { watchLeftovers } from "./containment/leftovers.ts";
import { captureOutput, writeLog } from "./containment/output.ts";
import { currentScope } from "./containment/scope.ts";
import { interceptSpawns } from "./containment/spawns.ts";
import { warmUp } from "./warm-up.ts";

/** Turns this thread or process into a worker. */
export function serve(port: Port): void {
  let sdk: Sdk;
  /** What the next attempt waits for: the warm-up, or the start of the previous attempt. */
  let previousStart: Promise<unknown> = Promise.resolve();
  const api: WorkerApi = {
    attempts: {},
    async boot(piModules) {
      sdk = await importPi(piModules);
      sdk.initTheme();
      // Flush here and after each attempt. A worker is killed from outside, so Node's own flush at exit never runs.
      flushCompileCache();
      watchLeftovers();
    },
    warmUp() {
      const outcome = warmUp(sdk).finally(flushCompileCache);
      // The host gets the failure, and a run may start all the same.
      previousStart = outcome.catch(ignore);
      return outcome;
    },
    async run(key, job) {
      const attempt = new WorkerAttempt(sdk, v.parse(Job, job), host.attempts[key] as AttemptHost);
      api.attempts[key] = attempt.guest;
      // Start one attempt in each turn of the event loop. Starting hundreds at once would block other messages for
      // seconds, and then send the host all their requests together.
      previousStart = previousStart.then(() => nextTurn());
      await previousStart;
      return attempt.run().finally(() => {
        delete api.attempts[key];
        flushCompileCache();
      });
    },
    reap: childrenReaped,
    ping: async () => {},
  };
  const host = connect<WorkerApi, HostApi>(
    asBytes(port, (error) => crash("a message that it could not read", error)),
    api,
  );

  const crash = (kind: string, error: unknown): void => {
    writeLog(`${kind}: ${inspect(error)}\n`);
    const cause = `had ${kind} (${error instanceof Error ? error.message : inspect(error)})`;
    // An unhandled rejection here would be reported as another crash, without end.
    host.crashed(cause, currentScope()?.job.runId).catch(ignore);
  };
  process.on("uncaughtException", (error) => crash("an uncaught error", error));
  process.on("unhandledRejection", (error) => crash("an unhandled rejection", error));
  Object.assign(globalThis, { [IN_WORKER]: true });
  captureOutput();
  followRunDirectory();
  interceptSpawns();
}
