import { execFile } from "node:child_process";
import { statSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../../protocol/errors.ts";
import { packageFile } from "../package-files.ts";
import { DATA_FILE } from "./database.ts";

const SEAL_FILE = "seal";
const PROBE_DEADLINE_MS = 120_000;

/**
 * Makes the store at this path safe to open. Resolves to true if it was damaged, and has been set aside for a new one.
 * Reading all of it takes time, so a store that is as a manager last left it goes unread.
 */
export async function ensureSound(path: string): Promise<boolean> {
  await mkdir(path, { recursive: true, mode: 0o700 });
  const before = fingerprint(path);
  if (before && before === (await readFile(join(path, SEAL_FILE), "utf8").catch(ignore))) return false;
  const file = dataFile(path);
  if (!(await probe(path))) return false;

  // A full disk or a missing library fails the probe too. Only where a new store works is the old one to blame.
  const fresh = await mkdtemp(`${path}.new-`);
  try {
    const problem = await probe(fresh);
    if (problem) throw new Error(`no database can be created there (${problem})`);
    // Another Pi may have replaced it meanwhile, or have been creating it.
    if (dataFile(path)?.ino !== file?.ino && !(await probe(path))) return false;
    await rename(path, `${path}.damaged-${Date.now()}`);
    await rename(fresh, path);
    return true;
  } finally {
    await rm(fresh, { recursive: true, force: true });
  }
}

/** Notes that the data file, as it is now, was written by LMDB. */
export async function seal(path: string): Promise<void> {
  await writeFile(join(path, SEAL_FILE), fingerprint(path) ?? "", { mode: 0o600 }).catch(ignore);
}

export function dataFile(path: string): { ino: bigint; size: bigint; ctimeNs: bigint } | undefined {
  return statSync(join(path, DATA_FILE), { bigint: true, throwIfNoEntry: false });
}

/** The lock file counts as well: LMDB maps it, and crashes if it cannot. */
function fingerprint(path: string): string | undefined {
  const data = dataFile(path);
  const lock = statSync(join(path, "lock.mdb"), { throwIfNoEntry: false });
  return (
    data && lock && [data.ino, data.size, data.ctimeNs, lock.ino, lock.size, lock.mode, process.getuid?.()].join(" ")
  );
}

/** Resolves to what went wrong, if anything. */
function probe(path: string): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    execFile(
      process.execPath,
      [packageFile("dist/store-probe.js"), path],
      { timeout: PROBE_DEADLINE_MS },
      (error, _stdout, stderr) => {
        if (error?.killed) reject(new Error("another process has held its lock for two minutes"));
        else resolve(error ? (/^\w*Error.*/m.exec(stderr)?.[0] ?? error.signal ?? error.message) : undefined);
      },
    );
  });
}
