import { open, type RootDatabase } from "lmdb";
import { ignore } from "../../protocol/errors.ts";
import { PidTaken } from "./trouble.ts";

export type Key = (string | number)[];
export type Database = RootDatabase<unknown, Key>;

/** Trusts the files. A damaged one crashes the process, so Pi's thread comes here only after `ensureSound`. */
export function openDatabase(path: string): Database {
  const options = {
    path,
    noSubdir: false,
    // The default encoding changes lone surrogates and `__proto__` keys in a model's result.
    encoding: "json" as const,
    // This would add a commit promise that no one can reach, whose rejection on a full disk ends the process.
    eventTurnBatching: false,
    // A commit resolves once it is on the disk, and nothing is left to flush from a damaged file at exit.
    overlappingSync: false,
    permissionsMode: 0o600,
    maxReaders: 1024,
  };
  const database: Database = open(options);
  claimPid(database);
  return database;
}

/**
 * LMDB knows its readers by pid. When ours is taken, the first read sleeps and tries again for ten seconds, with no
 * option to stop it. So that read is made here, with a sleep that refuses.
 */
function claimPid(database: Database): void {
  const { wait } = Atomics;
  Atomics.wait = () => {
    throw new PidTaken(
      `a process in another container has the store open under the same pid, ${process.pid}, and LMDB cannot tell the two apart`,
    );
  };
  try {
    database.get(["format"]);
  } catch (error) {
    database.close().catch(ignore);
    throw error;
  } finally {
    Atomics.wait = wait;
  }
}
