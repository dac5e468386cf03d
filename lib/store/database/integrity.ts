import { type ExecFileException, execFile } from "node:child_process";
import { access, constants, mkdir, mkdtemp, readdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { packageFile } from "../../package-files.ts";
import { PidTaken } from "./errors.ts";
import { fileState, isSealed, writeSeal } from "./seal.ts";

const PROBE_DEADLINE_MS = 120_000;

/** Makes the store at this path safe to open. Resolves to true if it was damaged, and has been set aside for a new one. */
export async function ensureIntact(path: string): Promise<boolean> {
  await mkdir(path, { recursive: true, mode: 0o700 });
  // A store that cannot be written is not damaged.
  await access(path, constants.W_OK);
  for (const name of await readdir(path)) if (name.endsWith(".mdb")) await access(join(path, name), constants.W_OK);
  if ((await isSealed(path)) || !(await problemWith(path))) return false;

  // A full disk or a missing library also fails the probe. The old store is damaged only if a new one works.
  const fresh = await mkdtemp(`${path}.new-`);
  try {
    const problem = await problemWith(fresh);
    if (problem) throw new Error(`no database can be created there (${problem})`);
    // The failure may have been transient, or another Pi may be replacing the store at this moment.
    const suspect = fileState(path)?.inode;
    if (!(await problemWith(path))) return false;
    if (fileState(path)?.inode !== suspect) return ensureIntact(path);
    await rename(path, `${path}.damaged-${Date.now()}`);
    await rename(fresh, path);
    return true;
  } finally {
    await rm(fresh, { recursive: true, force: true });
  }
}

/** Resolves to what is wrong with the store, if anything. Rejects if that could not be found out. */
async function problemWith(path: string): Promise<string | undefined> {
  try {
    const probe = [packageFile("dist/store-probe.js"), path];
    await promisify(execFile)(process.execPath, probe, { timeout: PROBE_DEADLINE_MS });
  } catch (error) {
    const { killed, stderr = "", code, signal, message } = error as ExecFileException;
    if (killed) throw new Error("another process has held its lock for two minutes");
    // The probe's pid clashed with one in another container. A new probe gets a different pid.
    if (stderr.includes(PidTaken.name)) return problemWith(path);
    const couldNotStart = typeof code === "string";
    if (couldNotStart) throw error;
    return /^\w*Error.*/m.exec(stderr)?.[0] ?? signal ?? message;
  }
  await writeSeal(path, fileState(path));
  return undefined;
}
