import { appendFileSync, renameSync, rmSync } from "node:fs";
import { chmod, lstat, mkdir, readdir, readFile, rm, rmdir, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Replaced, ReplacedFile } from "../../domain/changes/log-entry.ts";
import { ignore, unlessMissing } from "../../shared/errors.ts";
import { encodePath, foldersOf } from "../file-names.ts";
import type { Git } from "../git.ts";
import { removeSameLines } from "../merge/hunk-rules.ts";
import { mergeText } from "../merge/merge-text.ts";
import { copyExactly, digestOf, fileAt, NO_DIGEST } from "./exact-files.ts";

/** New files are made here first. It is in the checkout, since a rename cannot cross filesystems. */
const STAGING = ".subagent-apply";
const NAME_LIMIT = 50;
/** What the system says when a file is where a folder must go, or a folder with files is where a file must go. */
const IN_THE_WAY = ["EEXIST", "ENOTDIR", "ENOTEMPTY"];

export type Side = "before" | "after";

/** A path does not have what it was to be replaced from. */
export class ChangedMeanwhile extends Error {
  constructor(path: string) {
    super(`Something else keeps writing to ${path}`);
  }
}

interface Swap {
  /** The digests of the file that must be there now, and of the one that replaces it. */
  expected: string;
  next: string;
  /** The folders that stay even if they become empty. */
  keptFolders: Set<string>;
}

interface Progress {
  isComplete: boolean;
  /** The files that the user has edited, among those that have been written and among the others. */
  editedWritten: string[];
  editedUnwritten: string[];
  /** The files that were written, and are now as they were before. */
  takenBack: string[];
}

/**
 * Replaces some of a checkout's files, each by a rename, so that none is ever half written. Its folder of copies has
 * every file as it is before and after, and counts the files that are done. So another process can finish or reverse it.
 */
export class Replacement {
  readonly #git: Git;
  readonly #copies: string;
  readonly #files: ReplacedFile[];
  readonly #folderModes: Map<string, number>;
  readonly #keptFolders: Set<string>;

  constructor(git: Git, copies: string, { files, folders, keptFolders }: Replaced) {
    this.#git = git;
    this.#copies = copies;
    this.#files = files;
    this.#folderModes = new Map(folders);
    this.#keptFolders = new Set(keptFolders);
  }

  /** Moves the staged files into place. It stops with `ChangedMeanwhile` at a file that the user has edited. */
  async write(): Promise<void> {
    for (const { path, before, after } of this.#files.slice(await this.#countWritten())) {
      await this.#replace(path, { expected: before.digest, next: after.digest, keptFolders: this.#keptFolders });
      appendFileSync(this.#counter, ".");
    }
  }

  /** Writes the files that an earlier process did not get to. Resolves to false if something of the user's stops it. */
  async finish(): Promise<boolean> {
    const written = await this.#countWritten();
    await createStaging(this.#git.cwd);
    for (const at of this.#files.keys()) if (at >= written) await this.#stage(at, "after");
    return isUndisturbed(this.write());
  }

  /** Takes back what has been written. Resolves to the files where that would have lost a later edit. */
  async reverse({ except }: { except: Set<string> }): Promise<string[]> {
    const written = [...this.#files.entries()].slice(0, await this.#countWritten());
    const existedBefore = new Set(this.#folderModes.keys());
    const left: string[] = [];
    await createStaging(this.#git.cwd);
    for (const [at, { path, before, after }] of written.reverse()) {
      const now = await digestOf(this.#inCheckout(path));
      if (now === before.digest || except.has(path)) continue;
      await this.#stage(at, "before");
      const isEdited = now !== after.digest;
      if (isEdited && !(await this.#keepLaterEdit(at))) {
        left.push(path);
        continue;
      }
      const reversing = this.#replace(path, { expected: now, next: before.digest, keptFolders: existedBefore });
      if (!(await isUndisturbed(reversing))) left.push(path);
    }
    return left;
  }

  async progress(): Promise<Progress> {
    const written = await this.#countWritten();
    const isComplete = written === this.#files.length;
    const progress: Progress = { isComplete, editedWritten: [], editedUnwritten: [], takenBack: [] };
    if (isComplete) return progress;
    for (const [at, { path, before, after }] of this.#files.entries()) {
      const now = await digestOf(this.#inCheckout(path));
      const isWritten = at < written;
      if (now === (isWritten ? after : before).digest) continue;
      if (!isWritten) progress.editedUnwritten.push(path);
      else if (now === before.digest) progress.takenBack.push(path);
      else progress.editedWritten.push(path);
    }
    return progress;
  }

  get #counter(): string {
    return join(this.#copies, "written");
  }

  /** A kill can come between a rename and its count, so the next file is looked at too. */
  async #countWritten(): Promise<number> {
    const counted = (await stat(this.#counter).catch(unlessMissing))?.size ?? 0;
    const next = this.#files[counted];
    const isNextWritten = next && (await digestOf(this.#inCheckout(next.path))) === next.after.digest;
    if (!isNextWritten) return counted;
    appendFileSync(this.#counter, ".");
    return this.#countWritten();
  }

  /** Puts the staged file at the path, or with no such file deletes the one that is there. */
  async #replace(path: string, { expected, next, keptFolders }: Swap): Promise<void> {
    const isStaged = next !== NO_DIGEST;
    const target = this.#inCheckout(path);
    try {
      if (isStaged) await this.#makeRoom(path);
    } catch (error) {
      throw IN_THE_WAY.includes((error as NodeJS.ErrnoException).code ?? "") ? new ChangedMeanwhile(path) : error;
    }
    const seen = fileAt(target);
    if ((await digestOf(target)) !== expected) throw new ChangedMeanwhile(path);
    // The rest is synchronous, to leave as little time as possible between the last check and the change.
    const now = fileAt(target);
    if (now?.ctimeMs !== seen?.ctimeMs || now?.ino !== seen?.ino) throw new ChangedMeanwhile(path);
    if (isStaged) return renameSync(stagedPath(this.#git.cwd, path), target);
    if (now) rmSync(target);
    await this.#removeEmptyFolders(path, keptFolders);
  }

  async #makeRoom(path: string): Promise<void> {
    // A file that is there has its folders, which is the usual case.
    if (fileAt(this.#inCheckout(path))) return;
    for (const folder of foldersOf(path).reverse()) {
      const isNew = await mkdir(this.#inCheckout(folder), { recursive: true });
      const mode = this.#folderModes.get(folder);
      if (isNew && mode !== undefined) await chmod(this.#inCheckout(folder), mode);
    }
    const found = await lstat(this.#inCheckout(path)).catch(unlessMissing);
    if (found?.isDirectory()) await removeTreeOfFolders(join(this.#git.cwd, path));
  }

  async #removeEmptyFolders(path: string, kept: Set<string>): Promise<void> {
    for (const folder of foldersOf(path)) {
      if (kept.has(folder) || this.#inCheckout(folder) === process.cwd()) return;
      // This fails if the folder has anything else in it, and then it stays.
      await rmdir(this.#inCheckout(folder)).catch(ignore);
    }
  }

  /** Stages the copy of the file as it is on that side, if it exists there. */
  async #stage(at: number, side: Side): Promise<void> {
    const { path, [side]: version } = this.#files[at] as ReplacedFile;
    if (version.digest === NO_DIGEST) return;
    await mkdir(stagedPath(this.#git.cwd, dirname(path)), { recursive: true });
    const isCopied = await copyExactly(copyPath(this.#copies, side, at, path), stagedPath(this.#git.cwd, path));
    if (!isCopied) throw new Error(`The copy of ${path} is missing from ${this.#copies}`);
  }

  /** Merges what the user has done to a written file into its staged original. Resolves to whether that worked. */
  async #keepLaterEdit(at: number): Promise<boolean> {
    const { path, before } = this.#files[at] as ReplacedFile;
    if (before.digest === NO_DIGEST) return false;
    const staged = stagedPath(this.#git.cwd, path);
    const files = [copyPath(this.#copies, "after", at, path), this.#inCheckout(path), staged];
    if (!files.every((file) => fileAt(file)?.isFile())) return false;
    const [base = "", ours = "", theirs = ""] = await Promise.all(files.map((file) => readFile(file, "latin1")));
    const merged = await mergeText(this.#git, { base, ours, theirs, path }, removeSameLines);
    if (merged === undefined) return false;
    await writeFile(staged, merged, "latin1");
    return true;
  }

  #inCheckout(path: string): string | Buffer {
    return encodePath(join(this.#git.cwd, path));
  }
}

/** Copies are numbered, because their folder may be on a disk that takes two names for one. */
export function copyPath(copies: string, side: Side, at: number, path: string): string {
  return join(copies, `${side}-${at}-${basename(path).slice(-NAME_LIMIT).toWellFormed()}`);
}

export function stagedPath(root: string, path: string): string | Buffer {
  return encodePath(join(root, STAGING, "files", path));
}

/** Makes an empty staging folder, which git ignores. */
export async function createStaging(root: string): Promise<void> {
  await removeStaging(root);
  await mkdir(join(root, STAGING), { mode: 0o700 });
  await writeFile(join(root, STAGING, ".gitignore"), "*\n");
  await mkdir(stagedPath(root, ""));
}

export function removeStaging(root: string): Promise<void> {
  return rm(join(root, STAGING), { recursive: true, force: true, maxRetries: 3 });
}

/** Waits for a write, and resolves to false if it stopped at a change of the user's. */
async function isUndisturbed(writing: Promise<void>): Promise<boolean> {
  try {
    await writing;
    return true;
  } catch (error) {
    if (error instanceof ChangedMeanwhile) return false;
    throw error;
  }
}

/** Fails if it meets a file. */
async function removeTreeOfFolders(folder: string): Promise<void> {
  for (const child of await readdir(folder, { withFileTypes: true }))
    if (child.isDirectory()) await removeTreeOfFolders(join(folder, child.name));
  await rmdir(folder);
}
