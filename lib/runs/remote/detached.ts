import { type ForkOptions, fork } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import type { Plan } from "../../config/plan.ts";
import type { PermissionState } from "../../domain/permissions.ts";
import type { RunStatus } from "../../domain/record.ts";
import { packageFile } from "../../package-files.ts";
import type { Installation } from "../../pi/installation.ts";
import { shellEnvironment } from "../../pi/shell-environment.ts";
import { unlessAborted, within } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import type { RunStore } from "../../store/run-store.ts";
import { CONVERSATION, RPC_VERSION } from "../../system/rpc/methods.ts";
import { Peer } from "../../system/rpc/peer.ts";

/** These variables differ from one shell to the next, and mean nothing to a run. */
const SHELL_VARIABLES = ["_", "SHLVL", "PWD", "OLDPWD", CONVERSATION, RUN_MARKER];

const START_MS = 60_000;

/** Connections are made one at a time, or else simultaneous launches would each start a detached manager. */
const oneAtATime = pLimit(1);

/** The first message to a new detached manager, which replies with its socket's path. */
export interface DetachedOptions {
  /** The key under which the store keeps the socket's path for later launches. */
  key: string;
  agentDir: string;
  storageDir: string;
  trusted: boolean;
  idleMs: number;
}

/**
 * Has a detached manager execute the plan. Launches share one if they have the same directory, trust, environment and
 * `models.json`, since a manager reads those only when it starts.
 */
export async function startDetached(
  launch: { plan: Plan; permissionState: PermissionState | undefined },
  { sdk, agentDir, storageDir }: Installation,
  store: RunStore,
  signal: AbortSignal,
): Promise<RunStatus> {
  const { session, settings } = launch.plan;
  const { projectDir: cwd, trusted } = session;
  const env = Object.entries({ ...process.env, ...shellEnvironment(sdk, process.env) })
    .filter(([name]) => !SHELL_VARIABLES.includes(name))
    .sort();
  // Pi too does without this file if it cannot read it.
  const models = await readFile(join(agentDir, "models.json"), "utf8").catch(ignore);
  const identity = JSON.stringify([RPC_VERSION, cwd, trusted, agentDir, env, models]);
  const key = createHash("sha256").update(identity).digest("hex");

  const options = { key, agentDir, storageDir, trusted, idleMs: settings.idleWorkerMs };
  const startNew = (): Promise<Peer> => start(options, { cwd, env: Object.fromEntries(env) });
  const reuseOrStart = async (): Promise<Peer> =>
    (await Peer.dial(await store.detachedManagers.get(key))) ?? startNew();

  return withConnection(reuseOrStart, signal, async (peer) => {
    try {
      return await peer.remote.execute(launch, signal);
    } catch (error) {
      if (signal.aborted || !isUnusable(peer, error as SubagentError)) throw error;
      peer.close();
      return withConnection(startNew, signal, (fresh) => fresh.remote.execute(launch, signal));
    }
  });
}

/** Whether another manager may be given the plan, because this one will not execute it. */
function isUnusable(peer: Peer, { code }: SubagentError): boolean {
  const isShuttingDown = code === "CANCELLED";
  // A stuck manager drops the plan when it finds the caller gone.
  const isStuck = code === "INTERRUPTED" && !peer.gone.aborted;
  return isShuttingDown || isStuck;
}

async function withConnection<T>(
  connect: () => Promise<Peer>,
  signal: AbortSignal,
  use: (peer: Peer) => Promise<T>,
): Promise<T> {
  const connecting = oneAtATime(() => {
    signal.throwIfAborted();
    return connect();
  });
  try {
    const peer = await unlessAborted(signal, connecting);
    if (!peer) throw new SubagentError("CANCELLED", "The call was cancelled before the run started.");
    return await use(peer);
  } finally {
    // After an abort, the connection may still be on its way. A failure to connect has nothing to close.
    connecting.then((peer) => peer.close(), ignore);
  }
}

async function start(settings: DetachedOptions, options: ForkOptions): Promise<Peer> {
  const child = fork(packageFile("dist/detached.js"), { ...options, execArgv: [], stdio: "ignore", detached: true });
  // If the child has died, its exit is reported below.
  child.send(settings, ignore);
  const answered = await within(START_MS, Promise.race([once(child, "message"), once(child, "exit")]));
  if (!answered) child.kill("SIGKILL");
  const [answer] = answered ?? [{ problem: "it took over a minute, perhaps because an extension hangs as it loads" }];
  if (child.connected) child.disconnect();
  child.unref();
  const peer = await Peer.dial(answer?.socket);
  if (peer) return peer;
  const reason = answer?.problem ?? `it exited with code ${answer}`;
  throw new SubagentError(
    "CONFIG_ERROR",
    `The detached manager could not start: ${reason}. Run "subagents doctor", or turn detach off.`,
  );
}
