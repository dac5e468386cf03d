// The server's lists of live worker nodes and of batches.

import * as v from "valibot";
import { NodeInfo } from "../wire.ts";
import { PREFIX, type RedisServer } from "./server.ts";

const NODES = `${PREFIX}:machines`;
/** A node's entry expires after this long without a heartbeat. */
const SILENCE_MS = 15_000;

export async function registerNode({ redis }: RedisServer, id: string, info: NodeInfo): Promise<void> {
  await Promise.all([redis.set(`${NODES}:${id}`, JSON.stringify(info), "PX", SILENCE_MS), redis.sadd(NODES, id)]);
}

export async function unregisterNode({ redis }: RedisServer, id: string): Promise<void> {
  await Promise.all([redis.del(`${NODES}:${id}`), redis.srem(NODES, id)]);
}

export async function listNodes({ redis }: RedisServer): Promise<NodeInfo[]> {
  const ids = await redis.smembers(NODES);
  const entries = ids.length > 0 ? await redis.mget(ids.map((id) => `${NODES}:${id}`)) : [];
  const silent = ids.filter((_, at) => !entries[at]);
  if (silent.length > 0) await redis.srem(NODES, silent);
  return entries.flatMap((text) => {
    const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), NodeInfo), text);
    return parsed.success ? [parsed.output] : [];
  });
}

export function batchesKey(repository: string): string {
  return `${PREFIX}:batches:${repository}`;
}

export async function listBatches({ redis }: RedisServer, repository: string): Promise<string[]> {
  return (await redis.smembers(batchesKey(repository))).filter((name) => v.is(v.pipe(v.string(), v.uuid()), name));
}
