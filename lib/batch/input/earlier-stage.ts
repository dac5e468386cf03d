// A stage must not take part of an earlier stage's results for the whole.

import { setImmediate as nextTurn } from "node:timers/promises";
import type { BatchRecord } from "../../domain/owner.ts";
import { invalid } from "../../input/issues.ts";
import type { Database } from "../../store/database.ts";

const READS_AT_ONCE = 500;

/** Rejects if the input is the output of a batch that has not finished. It is known by its runs, or else by its path. */
export async function checkEarlierStage(db: Database, runIds: string[], input: string | undefined): Promise<void> {
  db.refresh();
  const ids = new Set<string | undefined>();
  for (const [at, id] of runIds.entries()) {
    ids.add(db.record(id)?.batch);
    if (at % READS_AT_ONCE === 0) await nextTurn();
  }
  const unfinished = [...db.batchIds()]
    .filter((id) => runIds.length === 0 || ids.has(id))
    .map((id) => db.get<BatchRecord>(["batch", id]))
    .find((batch) => batch?.isFinished === false && (runIds.length > 0 || (input && batch.invocation?.out === input)));
  if (!unfinished) return;
  const remedy = unfinished.invocation
    ? `To finish it, run ${unfinished.invocation.command}`
    : "Run it again to finish it";
  throw invalid(
    `The input has only some of the results of a batch that has not finished. ${remedy}\nTo go on with the results so far, add --partial`,
  );
}

/** The words of a command as a shell would need them, without what must not be repeated or stored. */
export function commandLine(words: string[]): string {
  return words
    .filter((word) => word !== "--fresh")
    .map((word) => word.replace(/(rediss?:\/\/)\S*@/, "$1"))
    .map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}
