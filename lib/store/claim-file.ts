// A batch has no folder. So that a rebuilt store can restore it, each claim is copied to the folder of its run, along
// with the batch's own entries as they then were.

import pLimit from "p-limit";
import * as v from "valibot";
import type { Amount, BatchRecord, Claim, QueueLocation, TaskRow } from "../domain/batch.ts";
import { isPlainObject } from "../shared/input/schemas.ts";
import type { Database } from "./database/database.ts";
import type { Key } from "./database/lmdb.ts";
import type { RunFolders } from "./folders.ts";

const READS_AT_ONCE = 64;

const ClaimFile = v.object({
  savedAt: v.number(),
  batch: v.string(),
  identity: v.string(),
  claim: v.custom<Claim>(isPlainObject),
  row: v.optional(v.custom<TaskRow>(isPlainObject)),
  record: v.custom<BatchRecord>(isPlainObject),
  aliases: v.array(v.string()),
  unrecorded: v.optional(v.custom<Amount>(isPlainObject)),
  queueLocation: v.optional(v.custom<QueueLocation>(isPlainObject)),
});
export type ClaimFile = v.InferOutput<typeof ClaimFile>;

/** Restores the batches that the store lacks. Where two files have one entry, the later file counts. */
export async function restoreBatches(db: Database, folders: RunFolders): Promise<void> {
  const read = await pLimit(READS_AT_ONCE).map(await folders.ids(), (id) => folders.readClaim(id));
  const files = read.filter((file) => v.is(ClaimFile, file)).sort((a, b) => a.savedAt - b.savedAt);
  for (const [batch, ofBatch] of Map.groupBy(files, (file) => file.batch)) {
    await db.transact((put) => {
      if (db.get(["batch", batch])) return;
      for (const file of ofBatch) for (const [key, value] of entriesOf(file)) put(key, value);
    });
  }
}

function entriesOf({
  batch,
  identity,
  claim,
  row,
  record,
  aliases,
  unrecorded,
  queueLocation,
}: ClaimFile): [Key, unknown][] {
  return [
    [["claim", batch, identity], claim],
    [["row", claim.runId], row],
    [["batch", batch], record],
    [["unrecorded", batch], unrecorded],
    [["posting", batch], queueLocation],
    ...aliases.map((alias): [Key, unknown] => [["alias", alias], batch]),
  ];
}
