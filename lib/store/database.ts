import { open, type RootDatabase } from "lmdb";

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
  return open(options);
}
