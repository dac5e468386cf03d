// Git bundles, which carry commits to a clone on another machine.

import { randomUUID } from "node:crypto";
import { mkdtemp, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Checkout } from "../domain/checkout.ts";
import { SubagentError } from "../shared/errors.ts";
import { type Git, sharedGit } from "./git.ts";
import { storeLfsObjects, withLfsObjects } from "./lfs.ts";
import { addAll, gitStatus, withIndexCopy } from "./snapshot.ts";
import { undoSetup } from "./undo-set-up.ts";
import { addWrittenFiles } from "./written-files.ts";

const UNPACK_LIMIT = 100;
/** Ends the name of a bundle's ref if that is a commit from `withLfsObjects`. */
const LFS_SUFFIX = "-lfs";

/** Bundles the objects that `commit` has and `basis` lacks. Returns an empty buffer if there are none. */
export async function bundleOf(git: Git, commit: string, basis: string, limitMiB: number): Promise<Buffer> {
  if (!(await git.run(["rev-list", "--max-count=1", commit, `^${basis}`]))) return Buffer.alloc(0);
  const carrier = await withLfsObjects(git, commit, basis);
  // `git bundle` needs a ref, so the commit gets a temporary one.
  const ref = `refs/subagent-bundles/${randomUUID()}${carrier ? LFS_SUFFIX : ""}`;
  await git.run(["update-ref", ref, carrier ?? commit]);
  return withScratchFile(async (file) => {
    await git.run(["bundle", "create", "--quiet", file, ref, `^${basis}`]);
    if ((await stat(file)).size <= limitMiB * 2 ** 20) return readFile(file);
    throw new SubagentError("WORKTREE_FAILED", `the files to send are larger than the limit of ${limitMiB} MiB`);
  }).finally(() => git.run(["update-ref", "-d", ref]));
}

/** Adds the bundle's objects to the repository, but none of its refs. */
export async function unbundle(git: Git, bundle: Buffer): Promise<void> {
  if (bundle.length === 0) return;
  const packStart = bundle.indexOf("\n\nPACK") + "\n\n".length;
  const objects = packStart > 1 && bundle.length > packStart + 12 ? bundle.readUInt32BE(packStart + 8) : Infinity;
  // As `git fetch` does, store a few objects loose. A pack for each task would slow every later git command.
  const isSmall = objects < UNPACK_LIMIT;
  await withScratchFile(async (file) => {
    await writeFile(file, isSmall ? bundle.subarray(packStart) : bundle);
    await (isSmall ? git.run(["unpack-objects", "-q"], { input: { file } }) : git.run(["bundle", "unbundle", file]));
  });
  const carrier = new RegExp(`^(\\w+) \\S+${LFS_SUFFIX}$`, "m").exec(bundle.toString("latin1", 0, packStart))?.[1];
  if (carrier) await storeLfsObjects(git, carrier);
}

/** The current tree of a running run. It must not change the worktree, so it skips nested repositories. */
export function treeSoFar(checkout: Checkout, folder: string): Promise<string> {
  return withIndexCopy(sharedGit(checkout).inside(checkout), async (copy) => {
    const { paths, repositories } = await gitStatus(copy);
    if (paths.length > 0) await addAll(copy, repositories);
    await addWrittenFiles(copy, checkout);
    const tree = await copy.writeTree();
    const changes = await copy.differences(checkout.base as string, tree);
    return (await undoSetup(copy, checkout, folder, changes)) ? copy.writeTree() : tree;
  });
}

async function withScratchFile<T>(work: (file: string) => Promise<T>): Promise<T> {
  const directory = await mkdtemp(join(tmpdir(), "subagent-bundle-"));
  return work(join(directory, "bundle")).finally(() => rm(directory, { recursive: true, force: true }));
}
