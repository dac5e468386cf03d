// The three ways in which a manager adds a run to the store: it starts, it resumes, or it comes from another machine.

import { rm, writeFile } from "node:fs/promises";
import { lineageOf, predecessorOf } from "../domain/latest.ts";
import type { RunRecord } from "../domain/record.ts";
import type { RunRequest, TranscriptStart } from "../domain/request.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { type Database, putRun } from "./database/database.ts";
import { storeError } from "./database/errors.ts";
import type { StoredRun } from "./database/format.ts";
import { linkTo } from "./database/successors.ts";
import type { RunStore } from "./run-store.ts";

/** The folder is written first, so that the database can always be rebuilt from the folders. */
export async function createRun(
  store: RunStore,
  { record, request }: { record: RunRecord; request: RunRequest },
  transcript: TranscriptStart,
): Promise<void> {
  const { folders } = store;
  const db = await store.open();
  const run = { record, request: { ...request, mode: record.mode } };
  try {
    await folders.create(record.id);
    await folders.startTranscript(record, transcript);
    await folders.write(run);
    await (predecessorOf(record) ? saveSuccessor(store, db, run) : db.save(run));
  } catch (error) {
    // The first error is the one to report. A folder that stays is imported as an interrupted run.
    await folders.remove(record.id).catch(ignore);
    throw storeError(folders.root, error);
  }
}

/** Claims an unfinished run in order to resume it. Its existing work is kept even if this fails. */
export async function reopenRun(store: RunStore, record: RunRecord, transcript: TranscriptStart): Promise<void> {
  const { folders } = store;
  try {
    const db = await store.open();
    const isFree = (current: RunRecord): boolean =>
      current.successor === record.successor && !lineageOf(current, (id) => db.record(id)).some(({ owner }) => owner);
    const isOurs = await db.saveIf({ record }, (current) => !!current && isFree(current));
    if (!isOurs) throw new SubagentError("AGENT_FAILED", `Another process has just taken run ${record.id}. Try again.`);
    await folders.create(record.id);
    await Promise.all([folders.reopen(record), folders.startTranscript(record, transcript)]);
  } catch (error) {
    throw storeError(folders.root, error);
  }
}

/** Stores a settled run from another machine, replacing any with its ID. `complete` may add files to its folder. */
export async function importRun(
  store: RunStore,
  { transcript, ...run }: StoredRun & { transcript: Buffer },
  complete: (folder: string) => Promise<Partial<RunRecord>>,
): Promise<RunRecord> {
  const { folders } = store;
  const { id } = run.record;
  const transcriptPath = folders.path(id, "transcript.jsonl");
  await folders.create(id);
  if (transcript.length > 0) await writeFile(transcriptPath, transcript, { mode: 0o600 });
  const record = { ...run.record, transcriptPath, ...(await complete(folders.path(id))) };
  await rm(folders.path(id, "failure.json"), { force: true });
  await store.saveEverywhere({ ...run, record });
  return record;
}

/** Commits a retry, continuation or repair together with the link that leads to it. */
async function saveSuccessor(store: RunStore, db: Database, run: StoredRun): Promise<void> {
  const link = await db.transact((put) => {
    const link = linkTo(run.record, db);
    if (link.kind === "linked") putRun(put, { record: link.last });
    if (link.kind !== "refused") putRun(put, run);
    return link;
  });
  if (link.kind === "refused") throw link.error;
  // The run is stored, so it must start. A rebuild from the folders derives a link that is missing there.
  if (link.kind === "linked") await store.copyToFolder(db, link.last.id).catch(ignore);
}
