// A file that the agent makes with `write` or `edit` is part of its changes, even if git ignores it. The list of those
// files is kept beside the worktree's index, where it outlives a crash.

import { constants, existsSync } from "node:fs";
import { appendFile, copyFile, lstat, mkdir, readFile, realpath } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import { ignore } from "../../protocol/errors.ts";
import type { Checkout } from "../shapes/checkout.ts";
import { adminDirectory } from "./environment.ts";
import { type Git, nulSeparated, withScratchIndex } from "./git.ts";
import { SNAPSHOT_SUBJECT } from "./publish.ts";
import { isInside } from "./redirects.ts";
import { foldersOf } from "./way.ts";

const LIST = "subagent-written";
/** The user's version of each such file, from before the agent's first edit. */
const ORIGINALS = "subagent-originals";

/** Call it with the file's real path, before the file is written. */
export async function noteWrite(checkout: Checkout, file: string): Promise<void> {
  const root = await realpath(checkout.path);
  const path = relative(root, file).replaceAll(sep, "/");
  if (!isInside(root, file) || path.split("/").includes(".git") || (await readList(checkout)).includes(path)) return;
  if (existsSync(file) && existsSync(join(checkout.source ?? checkout.root, path))) {
    const original = join(adminDirectory(checkout), ORIGINALS, path);
    await mkdir(dirname(original), { recursive: true });
    await copyFile(file, original, constants.COPYFILE_FICLONE).catch(ignore);
  }
  await appendFile(join(adminDirectory(checkout), LIST), `${path}\0`);
}

/** Adds the written files that this index lacks, and resolves to their paths. */
export async function addWrittenFiles(git: Git, checkout: Checkout): Promise<string[]> {
  const written = await readList(checkout);
  if (written.length === 0) return [];
  const known = new Set(await git.list(["ls-files", "-z"]));
  const root = await realpath(checkout.path);
  const added: string[] = [];
  for (const path of written.filter((path) => !known.has(path))) {
    const file = join(root, path);
    // A file in a submodule is that repository's. A folder above it may also have become a link.
    const isOurs = !foldersOf(path).some((folder) => known.has(folder));
    if (isOurs && (await lstat(file).catch(ignore))?.isFile()) added.push(path);
  }
  if (added.length > 0) await git.run(["update-index", "--add", "-z", "--stdin"], { input: nulSeparated(added) });
  return added;
}

/** The run's base, with the originals of these ignored files. An edit to one can then be merged like any other. */
export async function withOriginals(git: Git, checkout: Checkout, paths: string[]): Promise<string> {
  const base = checkout.base as string;
  const directory = join(adminDirectory(checkout), ORIGINALS);
  const edited = paths.filter((path) => existsSync(join(directory, path)));
  if (edited.length === 0) return base;
  return withScratchIndex(git.at(adminDirectory(checkout), directory), async (scratch) => {
    await scratch.run(["read-tree", base]);
    await scratch.run(["update-index", "--add", "-z", "--stdin"], { input: nulSeparated(edited) });
    return scratch.commit(await scratch.run(["write-tree"]), [base], SNAPSHOT_SUBJECT);
  });
}

async function readList(checkout: Checkout): Promise<string[]> {
  const text = await readFile(join(adminDirectory(checkout), LIST), "utf8").catch(ignore);
  return [...new Set(text?.split("\0"))].filter(Boolean);
}
