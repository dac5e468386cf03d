import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import * as v from "valibot";
import { RunRecord } from "../../lib/domain/record.ts";
import { Database } from "../../lib/store/database/database.ts";
import type { World } from "../../test/support/world.ts";

/** Gives the world this many settled runs, each with a folder, and returns the ID of one of them. */
export async function fillStore(world: World, count: number, sessionId = "earlier"): Promise<string> {
  const { db: store } = await Database.open(world.path("agent/subagents/store"));
  const records = Array.from({ length: count }, (_, sequence) => {
    const startedAt = Date.now() - (count - sequence) * 1000;
    const fields = { state: "completed", label: `old run ${sequence}`, mode: "background", attempts: 1, progress: {} };
    return v.parse(RunRecord, {
      ...fields,
      id: randomUUID(),
      sessionId,
      sequence,
      startedAt,
      finishedAt: startedAt + 500,
    });
  });
  for (const { id } of records) mkdirSync(world.path("agent/subagents", id));
  await Promise.all(
    records.map((record) =>
      store.save({ record, request: { prompt: "An old task." }, value: "An old answer. ".repeat(20) }),
    ),
  );
  await store.close();
  return records[count >> 1]?.id as string;
}
