import { open, type RootDatabase } from "lmdb";
import { ignore } from "../shared/errors.ts";
import { PidTaken } from "./errors.ts";

export type Key = (string | number)[];
export type Lmdb = RootDatabase<unknown, Key>;

/** Trusts the files. A damaged one crashes the process, so Pi's thread comes here only after `ensureSound`. */
export function openDatabase(path: string): Lmdb {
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
  const lmdb: Lmdb = open(options);
  claimPid(lmdb);
  return lmdb;
}

/**
 * LMDB knows its readers by pid. When ours is taken, the first read sleeps and tries again for ten seconds, with no
 * option to stop it. So that read is made here, with a sleep that refuses.
 */
function claimPid(lmdb: Lmdb): void {
  const { wait } = Atomics;
  Atomics.wait = () => {
    throw new PidTaken(
      `a process in another container has the store open under the same pid, ${process.pid}, and LMDB cannot tell the two apart`,
    );
  };
  try {
    lmdb.get(["format"]);
  } catch (error) {
    lmdb.close().catch(ignore);
    throw error;
  } finally {
    Atomics.wait = wait;
  }
}
