import { join, sep } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { latestOf, lineageOf } from "../domain/latest.ts";
import type { RunSummary } from "../domain/record.ts";
import { type RunFilter, summaryOf } from "../domain/views.ts";
import { SubagentError } from "../shared/errors.ts";
import type { Database } from "./database/database.ts";
import type { StoredRun } from "./database/format.ts";
import type { RunFolders } from "./folders.ts";

const READS_BETWEEN_YIELDS = 1000;
const CANDIDATES_SHOWN = 5;

/** What a listing shows that the database does not hold. */
interface Unstored {
  /** By ID, outcomes that are newer than the stored record. */
  unsaved: ReadonlyMap<string, StoredRun>;
  /** The runs that another tool is still executing. */
  external: RunSummary[];
}

/** Lists runs, oldest first. Yields to the event loop regularly, since there may be tens of thousands. */
export async function listRuns(
  db: Database,
  filter: RunFilter,
  { unsaved, external }: Unstored,
): Promise<RunSummary[]> {
  const { newest = Number.POSITIVE_INFINITY } = filter;
  const newestFirst: RunSummary[] = [];
  let read = 0;
  for (const stored of db.summaries(filter.sessionId)) {
    const outcome = unsaved.get(stored.id);
    const summary = outcome ? summaryOf(outcome.record) : withoutOutdatedChanges(stored, db);
    if (matches(summary, filter)) newestFirst.push(summary);
    if (newestFirst.length === newest) break;
    if (++read % READS_BETWEEN_YIELDS === 0) await nextTurn();
  }
  const all = [...newestFirst.reverse(), ...external.filter((run) => matches(run, filter))];
  return all.sort((a, b) => a.startedAt - b.startedAt).slice(-newest);
}

/** The ID of the one run that starts with the prefix, if there is one. Rejects if there are several. */
export async function idStartingWith(prefix: string, db: Database, folders: RunFolders): Promise<string | undefined> {
  const stored = db.runIdsFrom(prefix);
  const ids = stored.length > 0 ? stored : (await folders.ids()).filter((id) => id.startsWith(prefix));
  if (ids.length <= 1) return ids[0];
  const candidates = ids.slice(0, CANDIDATES_SHOWN).join(", ");
  throw new SubagentError("RUN_NOT_FOUND", `"${prefix}": Give more of the ID: it could be ${candidates}.`);
}

/** Changes that a successor has taken over no longer wait to be applied. */
function withoutOutdatedChanges(summary: RunSummary, db: Database): RunSummary {
  const { unapplied, ...rest } = summary;
  const record = unapplied && summary.successor && db.record(summary.id);
  if (!record) return summary;
  return latestOf(lineageOf(record, (id) => db.record(id))).changed.includes(record) ? summary : rest;
}

function matches(run: RunSummary, { sessionId, state, directory, batch }: RunFilter): boolean {
  return (
    (sessionId === undefined || run.sessionId === sessionId) &&
    (state === undefined || run.state === state) &&
    (directory === undefined || join(run.cwd ?? "", sep).startsWith(join(directory, sep))) &&
    (batch === undefined || !!run.batch?.startsWith(batch))
  );
}
