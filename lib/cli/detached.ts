// A manager in a process of its own, for runs that outlive whoever launched them. It leaves when it has been idle.

import { once } from "node:events";
import { enableCompileCache } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { ignore, messageOf, SubagentError } from "../../protocol/errors.ts";
import { findSdk, installationOf } from "../launch/installation.ts";
import type { Plan } from "../launch/plan.ts";
import { StandIn } from "../pi/gate/stand-in.ts";
import { openStandalone } from "../pi/standalone.ts";
import type { Commission } from "../runs/detached.ts";
import { Manager } from "../runs/manager.ts";

/** Time for whoever started it to connect. */
const SHORTEST_IDLE_MS = 1000;
const POLL_MS = 200;

enableCompileCache();
// An extension's stray promise must not take every run with it.
process.on("unhandledRejection", ignore);
const [commission] = (await once(process, "message")) as [Commission];
await serve(commission).catch((error) => new Promise((sent) => process.send?.({ problem: messageOf(error) }, sent)));
process.exit();

async function serve({ key, trusted, idleMs, ...directories }: Commission): Promise<void> {
  const installation = installationOf(await findSdk(), directories);
  const standalone = await openStandalone(installation, process.cwd(), trusted);
  const { models } = standalone.parent();
  const manager: Manager = new Manager(installation, {
    async adopt({ plan, seed }) {
      const gate = seed && new StandIn(seed, installation);
      const status = await manager.execute(await withReachableModels(plan as Plan, models), { models, gate });
      const closed = manager.wait(status.id).then(() => gate?.close(), ignore);
      closed.finally(manager.beforeClosing(() => closed));
      return status;
    },
  });
  const [store, socket] = await Promise.all([manager.archive.open(), manager.listen()]);
  await store.putAll([[key, socket]]);
  process.send?.({ socket }, ignore);

  const leaving = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => leaving.abort());
  for (let busyAt = Date.now(); !leaving.signal.aborted && Date.now() - busyAt < Math.max(idleMs, SHORTEST_IDLE_MS); ) {
    await sleep(POLL_MS);
    if (!manager.isIdle) busyAt = Date.now();
  }
  manager.beforeClosing(() => store.decide((put) => store.get(key) === socket && put(key, undefined)));
  await manager.dispose();
  await standalone.close();
}

/** What the parent has from its command line, such as `--api-key` or an `-e` provider, this process lacks. */
async function withReachableModels(plan: Plan, models: ModelRegistry): Promise<Plan> {
  const reaches = ({ model }: Plan["fallbacks"][number]): boolean => {
    const own = models.find(model.provider, model.id);
    return !!own && models.hasConfiguredAuth(own);
  };
  const nameOf = ({ model }: Plan["fallbacks"][number]): string => `${model.provider}/${model.id}`;
  if (![plan.session, ...plan.fallbacks].every(reaches)) await models.refresh();
  const why = "a detached manager has only your stored credentials and installed extensions, and not --api-key or -e";
  if (!reaches(plan.session))
    throw new SubagentError(
      "UNKNOWN_MODEL",
      `${nameOf(plan.session)} cannot be reached, since ${why}. Use /login or "pi install", or turn detach off.`,
    );
  const warnings = plan.fallbacks
    .filter((other) => !reaches(other))
    .map((other) => `The fallback ${nameOf(other)} is skipped, since ${why}.`);
  return { ...plan, fallbacks: plan.fallbacks.filter(reaches), warnings: [...plan.warnings, ...warnings] };
}
