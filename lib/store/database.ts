import { open, type RootDatabase } from "lmdb";

export type Key = (string | number)[];
export type Database = RootDatabase<unknown, Key>;

export const DATA_FILE = "data.mdb";

/** Trusts the files. A damaged one crashes the process, so Pi's thread comes here only after `ensureSound`. */
export function openDatabase(path: string): Database {
  // JSON, because the default encoding changes lone surrogates and `__proto__` keys in a model's result.
  const options = { path, noSubdir: false, encoding: "json" as const, permissionsMode: 0o600, maxReaders: 1024 };
  return open(options);
}
