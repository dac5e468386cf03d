// The seal records the data file's state after a commit. While the file matches it, no integrity check is needed.

import { statSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import { ignore } from "../../shared/errors.ts";
import { processExists } from "../../system/processes/owners.ts";

/** A busy writer commits faster than it updates the seal, so a live writer's seal stays valid for this long. */
export const WRITER_TRUSTED_MS = 1000;

const FileState = v.object({ inode: v.string(), size: v.number(), details: v.string() });
export type FileState = v.InferOutput<typeof FileState>;

const Seal = v.object({ ...FileState.entries, writer: v.optional(v.object({ pid: v.number(), at: v.number() })) });

/** Seals are written one at a time. Concurrent writes would corrupt one, and force a check of the whole store. */
const oneAtATime = pLimit(1);

/** Fingerprints the data file, and also the lock file, because LMDB crashes if it cannot map that. */
export function fileState(db: string): FileState | undefined {
  const [data, lock] = ["data.mdb", "lock.mdb"].map((name) =>
    statSync(join(db, name), { bigint: true, throwIfNoEntry: false }),
  );
  const details = [data?.ctimeNs, lock?.ino, lock?.size, lock?.mode, process.getuid?.()].join(" ");
  return data && { inode: String(data.ino), size: Number(data.size), details };
}

/** Whether the data file is still the same file, and has not been truncated. */
export function hasOnlyGrown(before: FileState | undefined, now: FileState | undefined): boolean {
  return !!before && !!now && now.inode === before.inode && now.size >= before.size;
}

/** `state` must be captured just after a commit. A later state could mark a damaged file as sound. */
export async function writeSeal(db: string, state: FileState | undefined, { isWriting = false } = {}): Promise<void> {
  if (!state) return;
  const writer = isWriting ? { pid: process.pid, at: Date.now() } : undefined;
  const text = JSON.stringify({ ...state, writer });
  // Without a new seal, the next process only has to check the store.
  await oneAtATime(() => writeFile(join(db, "seal"), text, { mode: 0o600 })).catch(ignore);
}

/** A seal that cannot be read counts as none. */
export async function isSealed(db: string): Promise<boolean> {
  const parsed = v.safeParse(
    v.pipe(v.string(), v.parseJson(), Seal),
    await readFile(join(db, "seal"), "utf8").catch(ignore),
  );
  const now = fileState(db);
  if (!parsed.success || !hasOnlyGrown(parsed.output, now)) return false;
  const { details, writer } = parsed.output;
  if (details === now?.details) return true;
  return !!writer && Math.abs(Date.now() - writer.at) < WRITER_TRUSTED_MS && processExists(writer.pid);
}
