// The entry point of a detached manager, whose runs outlive the process that launched them. It exits when idle.

import { once } from "node:events";
import { enableCompileCache } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import type { Plan } from "../../config/plan.ts";
import { openHeadlessSession } from "../../pi/headless-session.ts";
import { findSdk, installationOf } from "../../pi/installation.ts";
import { OfflinePermissions } from "../../pi/permissions/offline.ts";
import type { DetachedOptions } from "../../runs/remote/detached.ts";
import { Manager } from "../../runs/service/manager.ts";
import { ignore, messageOf, SubagentError } from "../../shared/errors.ts";

/** Gives the launching process time to connect. */
const SHORTEST_IDLE_MS = 1000;
const POLL_MS = 200;
const EXIT_GRACE_MS = 100;

enableCompileCache();
// An extension's unhandled rejection must not end the process and all its runs.
process.on("unhandledRejection", ignore);
const [settings] = (await once(process, "message")) as [DetachedOptions];
await serve(settings).catch((error) => new Promise((sent) => process.send?.({ problem: messageOf(error) }, sent)));
// The timer is only for an extension that keeps the process alive. On Node 24, `process.exit` can wait for ever if V8
// is still compiling in the background.
setTimeout(() => process.exit(), EXIT_GRACE_MS).unref();

async function serve({ key, trusted, idleMs, ...directories }: DetachedOptions): Promise<void> {
  const installation = installationOf(await findSdk(), directories);
  const headless = await openHeadlessSession(installation, process.cwd(), trusted);
  const { models } = headless.parent();
  const manager = new Manager(installation);
  manager.server.addMethods((caller) => ({
    async execute({ plan, permissionState }) {
      const permissions = permissionState && new OfflinePermissions(permissionState, installation);
      const status = await manager.execute(await withReachableModels(plan as Plan, models), { models, permissions });
      // If the wait fails, this process is ending, and the checker ends with it.
      const closed = manager.wait(status.id).then(() => permissions?.close(), ignore);
      closed.finally(manager.beforeClosing(() => closed));
      // The caller gave up on this process, so nobody has the run's ID, and another manager may have the same plan.
      if (caller.hasClosedCleanly || caller.gone.aborted) await manager.stop(status.id);
      return status;
    },
  }));
  await manager.advertise(key);
  // If the launching process has gone, this one soon ends as idle.
  process.send?.({ socket: manager.server.path }, ignore);

  await untilIdleOrSignalled(manager, Math.max(idleMs, SHORTEST_IDLE_MS));
  await manager.dispose();
  await headless.close();
}

async function untilIdleOrSignalled(manager: Manager, idleMs: number): Promise<void> {
  const shutdown = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => shutdown.abort());
  let busyAt = performance.now();
  while (!shutdown.signal.aborted && performance.now() - busyAt < idleMs) {
    await sleep(POLL_MS);
    const isBusy = manager.liveIds.length > 0 || manager.server.peers.size > 0;
    if (isBusy) busyAt = performance.now();
  }
}

/** Checks the plan's models, since this process lacks the parent's CLI options, such as `--api-key` or `-e`. */
async function withReachableModels(plan: Plan, models: ModelRegistry): Promise<Plan> {
  const isReachable = ({ model }: Plan["fallbacks"][number]): boolean => {
    const own = models.find(model.provider, model.id);
    // This process's key must not go to an address that it was not meant for.
    return !!own && own.baseUrl === model.baseUrl && models.hasConfiguredAuth(own);
  };
  const nameOf = ({ model }: Plan["fallbacks"][number]): string => `${model.provider}/${model.id}`;
  if (![plan.session, ...plan.fallbacks].every(isReachable)) await models.refresh();
  const why =
    "a detached manager has only your stored credentials, installed extensions and today's models.json, and not --api-key or -e";
  if (!isReachable(plan.session))
    throw new SubagentError(
      "UNKNOWN_MODEL",
      `${nameOf(plan.session)} cannot be reached, since ${why}. Use /login or "pi install", restart Pi if models.json has changed, or turn detach off.`,
    );
  const warnings = plan.fallbacks
    .filter((other) => !isReachable(other))
    .map((other) => `The fallback ${nameOf(other)} is skipped, since ${why}.`);
  return { ...plan, fallbacks: plan.fallbacks.filter(isReachable), warnings: [...plan.warnings, ...warnings] };
}
