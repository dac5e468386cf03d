import { type ForkOptions, fork } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import pLimit from "p-limit";
import type { Plan } from "../config/plan.ts";
import type { PermissionState } from "../domain/permissions.ts";
import type { RunStatus } from "../domain/record.ts";
import { packageFile } from "../package-files.ts";
import type { Installation } from "../pi-adapter/installation.ts";
import { shellEnvironment } from "../pi-adapter/shell-environment.ts";
import { CONVERSATION, RPC_VERSION } from "../rpc/methods.ts";
import { Peer } from "../rpc/peer.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import type { RunStore } from "../store/run-store.ts";

/** These variables differ from one shell to the next, and mean nothing to a run. */
const SHELL_VARIABLES = ["_", "SHLVL", "PWD", "OLDPWD", CONVERSATION, RUN_MARKER];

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

/** Has a detached manager execute the plan. Launches with the same directory, trust and environment share one. */
export async function startDetached(
  plan: Plan,
  permissionState: PermissionState | undefined,
  { sdk, agentDir, storageDir }: Installation,
  store: RunStore,
): Promise<RunStatus> {
  const { projectDir: cwd, trusted } = plan.session;
  const env = Object.entries({ ...process.env, ...shellEnvironment(sdk, process.env) })
    .filter(([name]) => !SHELL_VARIABLES.includes(name))
    .sort();
  const identity = JSON.stringify([RPC_VERSION, cwd, trusted, agentDir, env]);
  const key = createHash("sha256").update(identity).digest("hex");
  const execute = (peer: Peer): Promise<RunStatus> =>
    peer.remote.execute({ plan, permissionState }).finally(() => peer.close());

  const connect = async (mayReuse: boolean): Promise<Peer> => {
    const running = mayReuse ? await Peer.dial(await store.detachedManagers.get(key)) : undefined;
    const options = { key, agentDir, storageDir, trusted, idleMs: plan.settings.idleWorkerMs };
    return running ?? start(options, { cwd, env: Object.fromEntries(env) });
  };
  // A manager that was shutting down at that moment refuses the plan, and a new one is started.
  return execute(await oneAtATime(connect, true)).catch(async (error) =>
    error.code === "CANCELLED" ? execute(await oneAtATime(connect, false)) : Promise.reject(error),
  );
}

async function start(settings: DetachedOptions, options: ForkOptions): Promise<Peer> {
  const child = fork(packageFile("dist/detached.js"), { ...options, execArgv: [], stdio: "ignore", detached: true });
  child.send(settings, ignore);
  const [answer] = await Promise.race([once(child, "message"), once(child, "exit")]);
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
