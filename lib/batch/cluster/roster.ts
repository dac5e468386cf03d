// Who listens, and which batches there are.

import * as v from "valibot";
import { PREFIX, type Server } from "./server.ts";
import { Presence } from "./wire.ts";

const MACHINES = `${PREFIX}:machines`;
/** A worker that has been silent for this long is taken to have gone. */
const SILENCE_MS = 15_000;

export async function announce({ redis }: Server, id: string, presence: Presence): Promise<void> {
  await Promise.all([
    redis.set(`${MACHINES}:${id}`, JSON.stringify(presence), "PX", SILENCE_MS),
    redis.sadd(MACHINES, id),
  ]);
}

export async function resign({ redis }: Server, id: string): Promise<void> {
  await Promise.all([redis.del(`${MACHINES}:${id}`), redis.srem(MACHINES, id)]);
}

export async function machinesOn({ redis }: Server): Promise<Presence[]> {
  const ids = await redis.smembers(MACHINES);
  const told = ids.length > 0 ? await redis.mget(ids.map((id) => `${MACHINES}:${id}`)) : [];
  const silent = ids.filter((_, at) => !told[at]);
  if (silent.length > 0) await redis.srem(MACHINES, silent);
  return told.flatMap((text) => {
    const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Presence), text);
    return parsed.success ? [parsed.output] : [];
  });
}

export function batchesKey(repository: string): string {
  return `${PREFIX}:batches:${repository}`;
}

export async function batchesOn({ redis }: Server, repository: string): Promise<string[]> {
  return (await redis.smembers(batchesKey(repository))).filter((name) => v.is(v.pipe(v.string(), v.uuid()), name));
}
