import { ignore } from "../../shared/errors.ts";
import { plural } from "../../shared/text/wording.ts";
import { findClone } from "./code.ts";
import { listBatches, listNodes } from "./redis/node-registry.ts";
import { RemoteQueue } from "./redis/remote-queue.ts";
import { connect, inspectServer, type RedisServer } from "./redis/server.ts";
import { VERSION } from "./wire.ts";

/** One line of `doctor`'s report, and its warnings. */
type HealthCheck = [detail: string, ...warnings: string[]];

/** Describes a queue for `doctor`. Rejects if the server cannot be reached. */
export async function healthOf(url: string, cwd: string): Promise<Record<string, HealthCheck>> {
  const server = await connect(url);
  try {
    // Outside a clone that a queue can use, there is still the server to describe.
    const [{ name, warnings }, clone] = await Promise.all([inspectServer(server), findClone(cwd, "").catch(ignore)]);
    return {
      queue: [
        `${name} at ${server.address}${warnings.length > 0 ? "" : ", append-only, with no eviction"}`,
        ...warnings,
      ],
      "queue workers": await nodesOn(server, clone?.identity),
      ...(clone && { "queue batches": await batchesOf(server, clone.identity) }),
    };
  } finally {
    server.redis.disconnect();
  }
}

async function nodesOn(server: RedisServer, repository: string | undefined): Promise<HealthCheck> {
  const all = await listNodes(server);
  const ours = all.filter((node) => node.repository === repository);
  const names = ours.map(({ name, concurrency }) => `${name} (${concurrency} at a time)`).join(", ");
  const others = all.length > ours.length ? `; ${all.length - ours.length} for others` : "";
  return [
    `${plural(ours.length, "worker node")} for this repository${names && `: ${names}`}${others}`,
    ...(ours.length === 0 ? ['No worker node is listening. Run "subagents worker --queue URL" in a clone.'] : []),
    ...ours.flatMap(({ name, version, out }) => [
      ...(version === VERSION ? [] : [`${name} has another release of pi-subagent-pool. Install the same one.`]),
      ...Object.values(out).map((reason) => `${name} is out of a batch: ${reason}`),
    ]),
  ];
}

async function batchesOf(server: RedisServer, repository: string): Promise<HealthCheck> {
  const lines: string[] = [];
  for (const name of await listBatches(server, repository)) {
    const remoteQueue = new RemoteQueue(server, repository, name);
    const { waiting, active, completed } = await remoteQueue.queue.getJobCounts("waiting", "active", "completed");
    lines.push(`${remoteQueue.shortName}: ${waiting} waiting, ${active} running, ${completed} to collect`);
    await remoteQueue.queue.close();
  }
  return [lines.join("; ") || "none"];
}
