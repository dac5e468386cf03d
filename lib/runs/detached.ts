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
import { CONVERSATION } from "../rpc/methods.ts";
import { Peer } from "../rpc/peer.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import type { Key } from "../store/lmdb.ts";
import type { RunStore } from "../store/run-store.ts";

/** They differ from one shell to the next, and mean nothing to a run. */
const PASSING = ["_", "SHLVL", "PWD", "OLDPWD", CONVERSATION, RUN_MARKER];

/** Or a burst of launches would each start a manager. */
const inTurn = pLimit(1);

/** What a detached manager is told at its start. It answers with its socket. */
export interface DetachedOptions {
  /** Where the store keeps that socket for later launches. */
  key: Key;
  agentDir: string;
  storageDir: string;
  trusted: boolean;
  idleMs: number;
}

/** Has a detached manager launch the plan. Those with the same directory, trust and environment share one. */
export async function startDetached(
  plan: Plan,
  permissionState: PermissionState | undefined,
  { sdk, agentDir, storageDir }: Installation,
  store: RunStore,
): Promise<RunStatus> {
  const { projectDir: cwd, trusted } = plan.session;
  const env = Object.entries({ ...process.env, ...shellEnvironment(sdk, process.env) })
    .filter(([name]) => !PASSING.includes(name))
    .sort();
  const key = [
    "detached",
    createHash("sha256")
      .update(JSON.stringify([cwd, trusted, agentDir, env]))
      .digest("hex"),
  ];
  const adopt = async (peer: Peer): Promise<RunStatus> =>
    peer.ask("adopt", { plan, permissionState }).finally(() => peer.close());

  const reach = async (mayReuse: boolean): Promise<Peer> => {
    const db = await store.open();
    db.refresh();
    const running = mayReuse ? await Peer.dial(db.get<string>(key)) : undefined;
    if (running) return running;
    const settings = { key, agentDir, storageDir, trusted, idleMs: plan.settings.idleWorkerMs };
    return start(settings, { cwd, env: Object.fromEntries(env) });
  };
  // One that was leaving at that moment has refused the plan.
  return adopt(await inTurn(reach, true)).catch(async (error) =>
    error.code === "CANCELLED" ? adopt(await inTurn(reach, false)) : Promise.reject(error),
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
