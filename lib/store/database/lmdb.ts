import { createRequire } from "node:module";
import type { RootDatabase } from "lmdb";
import { ignore } from "../../shared/errors.ts";
import { PidTaken } from "./errors.ts";

// Its CommonJS build is one file, where its ES build is some twenty modules to load.
const { open }: typeof import("lmdb") = createRequire(import.meta.url)("lmdb");

export type Key = (string | number)[];
export type Lmdb = RootDatabase<unknown, Key>;

/** Opens LMDB without any check. A damaged file crashes the process, so Pi must call `ensureIntact` first. */
export function openDatabase(path: string): Lmdb {
  const options = {
    path,
    noSubdir: false,
    // The default encoding changes lone surrogates and `__proto__` keys in a model's result.
    encoding: "json" as const,
    // Batching would add an unreachable commit promise, whose rejection on a full disk ends the process.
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
 * LMDB identifies readers by pid. If ours is taken, the first read sleeps and retries for ten seconds, with no
 * option to disable that. To fail at once, this makes the first read with `Atomics.wait` patched to throw.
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
    // The first error is the one to report.
    lmdb.close().catch(ignore);
    throw error;
  } finally {
    Atomics.wait = wait;
  }
}
