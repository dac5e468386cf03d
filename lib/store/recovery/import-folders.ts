// Reads run folders into the database. That rebuilds a store that is new or was damaged, and adopts another tool's runs.

import { setImmediate as nextTurn } from "node:timers/promises";
import type { RunSummary } from "../../domain/record.ts";
import { summaryOf } from "../../domain/views.ts";
import { ignore } from "../../shared/errors.ts";
import { restoreBatches } from "../claim-file.ts";
import type { Database } from "../database/database.ts";
import type { StoredRun } from "../database/format.ts";
import { linkStoredRuns } from "../database/successors.ts";
import type { RunFolders } from "../folders.ts";

const IMPORTS_AT_ONCE = 64;
const READS_BETWEEN_YIELDS = 1000;

/**
 * Imports the folders that the database lacks, and resolves to the runs that another tool is still executing. It ends
 * early if the signal aborts, and a later import does the rest.
 */
export async function importFolders(db: Database, folders: RunFolders, signal: AbortSignal): Promise<RunSummary[]> {
  const missing: string[] = [];
  for (const [at, id] of (await folders.ids()).entries()) {
    if (at % READS_BETWEEN_YIELDS === 0) await nextTurn();
    if (signal.aborted) return [];
    if (!db.has(id)) missing.push(id);
  }
  const external: RunSummary[] = [];
  for (let at = 0; at < missing.length && !signal.aborted; at += IMPORTS_AT_ONCE) {
    const runs = await Promise.all(missing.slice(at, at + IMPORTS_AT_ONCE).map((id) => importFolder(db, folders, id)));
    external.push(...runs.flatMap((run) => (run?.isExternal ? [summaryOf(run.record)] : [])));
  }
  if (!signal.aborted && missing.some((id) => db.has(id))) await linkStoredRuns(db);
  if (!signal.aborted && !hasImportedFolders(db)) {
    await restoreBatches(db, folders);
    // Without the mark, the folders are only read again. Runs must be readable on a full disk.
    await db.putAll([[["imported"], true]]).catch(ignore);
  }
  return external;
}

export function hasImportedFolders(db: Database): boolean {
  return !!db.get(["imported"]);
}

/** Resolves to the run in the folder, if it holds one. */
export async function importFolder(db: Database, folders: RunFolders, id: string): Promise<StoredRun | undefined> {
  const run = await folders.read(id);
  // If it cannot be stored, as on a full disk, the folder still has it and the next read tries again.
  if (run && !run.isExternal) await db.saveIf(run, (current) => current === undefined).catch(ignore);
  return run;
}
