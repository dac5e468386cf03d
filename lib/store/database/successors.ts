// Writes the link from a run to its successor. `domain/latest.ts` reads it.

import { setImmediate as nextTurn } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { isGoing, type Lineage, latestOf, lineageOf, predecessorOf, stillGoing } from "../../domain/latest.ts";
import type { RunRecord, RunSummary } from "../../domain/record.ts";
import { SubagentError } from "../../shared/errors.ts";
import type { Database } from "./database.ts";

const READS_BETWEEN_YIELDS = 500;

/** The record that must be saved with a new run, to lead to it; or why the run may not start. */
type Link = { kind: "none" } | { kind: "linked"; last: RunRecord } | { kind: "refused"; error: SubagentError };

/** Call it in the transaction that stores the new run, so that only one of two racing launches starts. */
export function linkTo(record: RunRecord, db: Database): Link {
  const lineage = lineageBefore(record, db);
  if (!lineage) return { kind: "none" };
  const [first] = lineage;
  const { newest } = latestOf(lineage);
  if (isGoing(newest)) return { kind: "refused", error: stillGoing(first.id, newest.id) };
  const isContinuation = !record.retryOf && !record.repairs;
  if (isContinuation && newest !== first) {
    const reason = `Run ${first.id} has just been continued as run ${newest.id}. Read its outcome, and try again.`;
    return { kind: "refused", error: new SubagentError("AGENT_FAILED", reason) };
  }
  const last = lineage.at(-1) as RunRecord;
  return { kind: "linked", last: { ...last, successor: record.id } };
}

/** Earlier releases stored only where a run came from. This adds the missing links, in the order of starting. */
export async function linkStoredRuns(db: Database): Promise<void> {
  const retries = new Set<string>();
  let read = 0;
  for (const { id, continues, replacedBy } of db.valuesUnder<RunSummary>(["started"])) {
    if (replacedBy) retries.add(replacedBy);
    const record = continues || retries.has(id) ? db.record(id) : undefined;
    const lineage = record && lineageBefore(record, db);
    if (lineage && !lineage.some((run) => run.id === id)) {
      const last = lineage.at(-1) as RunRecord;
      await db.saveIf({ record: { ...last, successor: id } }, (current) => isDeepStrictEqual(current, last));
    }
    if (++read % READS_BETWEEN_YIELDS === 0) await nextTurn();
  }
}

function lineageBefore(record: RunRecord, db: Database): Lineage | undefined {
  const id = predecessorOf(record);
  const first = id === undefined ? undefined : db.record(id);
  return first && lineageOf(first, (other) => db.record(other));
}
