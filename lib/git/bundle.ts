// A bundle carries commits to a clone on another machine. It is a git pack, after one line that names the commit of its
// LFS objects if it has any. `git bundle` would need a temporary ref, and four more processes at every checkpoint.

import { mkdtemp, open, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SubagentError } from "../shared/errors.ts";
import type { Git } from "./git.ts";
import { storeLfsObjects, withLfsObjects } from "./lfs.ts";

const UNPACK_LIMIT = 100;
/** Where a pack's header has the number of its objects. */
const COUNT_OFFSET = 8;

/** Bundles the objects that `commit` has and `basis` lacks. */
export async function bundleOf(git: Git, commit: string, basis: string, limitMiB: number): Promise<Buffer> {
  const carrier = await withLfsObjects(git, commit, basis);
  return withScratchFile(async (file) => {
    const input = `${carrier ?? commit}\n^${basis}\n`;
    await git.run(["pack-objects", "--revs", "--thin", "--delta-base-offset", "--quiet", "--stdout"], {
      input,
      outputFile: file,
    });
    if ((await stat(file)).size > limitMiB * 2 ** 20)
      throw new SubagentError("WORKTREE_FAILED", `the files to send are larger than the limit of ${limitMiB} MiB`);
    return Buffer.concat([Buffer.from(`${carrier ?? ""}\n`), await readFile(file)]);
  });
}

/** Adds the bundle's objects to the repository. An empty buffer has none. */
export async function unbundle(git: Git, bundle: Buffer): Promise<void> {
  if (bundle.length === 0) return;
  const packStart = bundle.indexOf("\n") + 1;
  await withScratchFile(async (file) => {
    await writeFile(file, bundle.subarray(packStart));
    await storePack(git, file);
  });
  const carrier = /^[\da-f]+$/m.exec(bundle.toString("latin1", 0, packStart))?.[0];
  if (carrier) await storeLfsObjects(git, carrier);
}

/** As `git fetch` does, stores a few objects loose. A pack for each task would slow every later git command. */
export async function storePack(git: Git, file: string): Promise<void> {
  const handle = await open(file);
  const { buffer } = await handle.read(Buffer.alloc(4), 0, 4, COUNT_OFFSET).finally(() => handle.close());
  const isSmall = buffer.readUInt32BE() < UNPACK_LIMIT;
  await git.run(isSmall ? ["unpack-objects", "-q"] : ["index-pack", "--stdin", "--fix-thin"], { input: { file } });
}

export async function withScratchFile<T>(work: (file: string) => Promise<T>): Promise<T> {
  const directory = await mkdtemp(join(tmpdir(), "subagent-bundle-"));
  return work(join(directory, "bundle")).finally(() => rm(directory, { recursive: true, force: true }));
}
