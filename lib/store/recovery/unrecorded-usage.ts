// What a run spent between its last checkpoint and its owner's death.

import { type RunRecord, TOKEN_KINDS } from "../../domain/record.ts";
import { addUsage } from "../../domain/usage.ts";
import { ignore } from "../../shared/errors.ts";
import type { Database } from "../database/database.ts";
import { ownTurns } from "../transcript.ts";

/** Adds the turns that reached the transcript, and whatever the run's child runs spent, if the record lacks them. */
export async function withUnrecordedUsage(seen: RunRecord, db: Database): Promise<RunRecord> {
  const { childRuns = {}, ...record } = seen;
  const accounting = { ...record.progress.accounting };
  if (record.state === "running" && record.transcriptPath) {
    // A transcript that cannot be read adds nothing, and must not keep the run from being settled.
    const turns = (await ownTurns(record.transcriptPath).catch(ignore)) ?? [];
    const at = turns.findLastIndex(({ timestamp }) => timestamp === record.countedUntil);
    // If the last counted turn is not in the transcript, the record is ahead of the transcript.
    const isRecordAhead = at < 0 && record.countedUntil !== 0;
    const uncounted = isRecordAhead ? [] : turns.slice(at + 1);
    for (const { usage } of uncounted) {
      addUsage(accounting, usage);
      record.turns = (record.turns ?? 0) + 1;
    }
    record.countedUntil = turns.at(-1)?.timestamp ?? 0;
  }
  for (const [id, counted] of Object.entries(childRuns)) {
    const stored = db.record(id);
    if (!stored) continue;
    const { progress, turns = 0 } = await withUnrecordedUsage(stored, db);
    for (const kind of [...TOKEN_KINDS, "cost"] as const)
      accounting[kind] += Math.max(0, progress.accounting[kind] - counted.accounting[kind]);
    record.turns = (record.turns ?? 0) + Math.max(0, turns - counted.turns);
  }
  return { ...record, progress: { ...record.progress, accounting } };
}
