// A file that the agent makes with `write` or `edit` is part of its changes, even if git ignores it. The list of those
// files is kept in the worktree's admin directory, where it outlives a crash.

import { isUtf8 } from "node:buffer";
import { constants, existsSync, type Stats } from "node:fs";
import { appendFile, copyFile, lstat, mkdir, readFile, realpath } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import type { ReadyWorktree, Worktree } from "../../domain/changes/worktree.ts";
import { foldersOf } from "../../git/file-names.ts";
import { type Git, MODES, withScratchIndex } from "../../git/git.ts";
import { adminDirectory, gitDirectory, isLinked, ORIGIN_FILE } from "../../git/layout.ts";
import { ignore, unlessMissing } from "../../shared/errors.ts";
import { isInside } from "../../shared/paths.ts";
import { runFileTask } from "../ignored/client.ts";
import { ORIGINALS_SUBJECT } from "../own-commits.ts";
import { slotPaths } from "../slot.ts";

const LIST = "subagent-written";
/** The folder with the user's version of each written file, from before the agent's first edit. */
const ORIGINALS = "subagent-originals";
/** A path is listed before the write, so it may be one that no file can have. */
const NO_SUCH_FILE = ["ENOENT", "ENOTDIR", "ELOOP", "ENAMETOOLONG"];

/** Records that the agent is about to write a file. Call it before the write, with the file's real path. */
export async function noteWrite(worktree: Worktree, file: string): Promise<void> {
  const root = await realpath(worktree.path);
  const path = relative(root, file).replaceAll(sep, "/");
  const canBeSaved = isInside(root, file) && !path.split("/").includes(".git");
  if (!canBeSaved || (await readList(worktree)).includes(path)) return;
  const usersFile = join(worktree.source ?? worktree.root, path);
  // A file that we cannot see in the user's checkout, for whatever reason, is new.
  const usersStats = await lstat(usersFile).catch(ignore);
  if (usersStats) {
    // Either git tracks a file that we did not copy, so it is saved anyway, or it was left out, as `.env` is, and the
    // agent's version must not replace the user's.
    if (!(await wasCopied(worktree, path))) return;
    // A command may have changed the worktree's copy, so the user's file is the original unless they have edited it since.
    const isEditedByUser = usersStats.ctimeMs >= (await creationTimeOf(worktree));
    await keepOriginal(worktree, path, isEditedByUser ? file : usersFile);
  }
  await appendFile(join(adminDirectory(worktree), LIST), `${path}\0`);
}

/** Adds the written files that this index lacks, and resolves to their paths. */
export async function addWrittenFiles(git: Git, worktree: Worktree): Promise<string[]> {
  const written = await readList(worktree);
  if (written.length === 0) return [];
  const known = new Set(await git.list(["ls-files", "-z"]));
  const root = await realpath(worktree.path);
  const added: string[] = [];
  for (const path of written.filter((path) => !known.has(path))) {
    // A folder that is itself in the index is a submodule, or has become a link.
    if (foldersOf(path).some((folder) => known.has(folder))) continue;
    const stats = await statsOfListed(join(root, path));
    if (stats?.isFile()) added.push(path);
  }
  await git.updateIndex("--add", added);
  for (const path of added) await stageWithUsersPaths(git, worktree, path);
  return added;
}

/** The run's base, with the originals of these ignored files. An edit to one can then be merged like any other. */
export async function baseWithOriginals(git: Git, worktree: ReadyWorktree, paths: string[]): Promise<string> {
  const { base } = worktree;
  const directory = join(adminDirectory(worktree), ORIGINALS);
  const edited = paths.filter((path) => existsSync(join(directory, path)));
  if (edited.length === 0) return base;
  return withScratchIndex(git.at(gitDirectory(worktree), directory), async (scratch) => {
    await scratch.run(["read-tree", base]);
    await scratch.updateIndex("--add", edited);
    return scratch.commit(await scratch.writeTree(), [base], ORIGINALS_SUBJECT);
  });
}

/** Where the file's text names the worktree, the staged version names the user's checkout. The file is not changed. */
async function stageWithUsersPaths(
  git: Git,
  { slot, path: worktreePath, root, source = root }: Worktree,
  path: string,
): Promise<void> {
  const bytes = await readFile(join(worktreePath, path));
  if (!slot || !isUtf8(bytes)) return;
  const text = bytes.toString();
  const input = text.replaceAll(worktreePath, () => source).replaceAll(slotPaths(slot).formerLink, () => source);
  if (input === text) return;
  const object = await git.run(["hash-object", "-w", "--stdin", `--path=${path}`], { input });
  const mode = (await lstat(join(worktreePath, path))).mode & 0o100 ? MODES.executable : MODES.file;
  await git.run(["update-index", "--cacheinfo", mode, object, path]);
}

async function keepOriginal(worktree: Worktree, path: string, source: string): Promise<void> {
  const original = join(adminDirectory(worktree), ORIGINALS, path);
  await mkdir(dirname(original), { recursive: true });
  // The source may be deleted, or a folder. The agent's version is then saved as a new file, so no work is lost.
  await copyFile(source, original, constants.COPYFILE_FICLONE).catch(ignore);
}

/** The time of a file that is written once, with the worktree's repository. */
async function creationTimeOf(worktree: Worktree): Promise<number> {
  const name = isLinked(worktree) ? "gitdir" : ORIGIN_FILE;
  return (await lstat(join(adminDirectory(worktree), name))).ctimeMs;
}

async function statsOfListed(file: string): Promise<Stats | undefined> {
  try {
    return await lstat(file);
  } catch (error) {
    if (NO_SUCH_FILE.includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  }
}

async function wasCopied({ slot }: Worktree, path: string): Promise<boolean> {
  return !!slot && (await runFileTask("findCopies", { slot, paths: [path] })).length > 0;
}

async function readList(worktree: Worktree): Promise<string[]> {
  const text = await readFile(join(adminDirectory(worktree), LIST), "utf8").catch(unlessMissing);
  return [...new Set(text?.split("\0"))].filter(Boolean);
}
