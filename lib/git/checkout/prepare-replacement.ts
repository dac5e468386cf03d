// Gets a replacement ready without touching the user's files: stages the new ones, and copies the old ones.
import { lstat, rm } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import type { Replaced, ReplacedFile } from "../../domain/changes/log-entry.ts";
import { unlessMissing } from "../../shared/errors.ts";
import { fileVersion } from "../../shared/file-version.ts";
import { encodePath, foldersOf } from "../file-names.ts";
import { type Difference, type Git, isKept, MODES } from "../git.ts";
import { checkOutFiles } from "../snapshot.ts";
import { copyExactly, digestOf, fileAt, setPermissions } from "./exact-files.ts";
import { keepFilteredContent } from "./filtered-content.ts";
import { copyPath, createStaging, type Side, stagedPath } from "./replace.ts";

const AT_ONCE = 8;

/** What earlier replacements kept of the user's, for an undo to bring back. */
export interface Originals {
  /** The copy of the file that git saw as this path, mode and object, if there is one. */
  fileOf(path: string, inTree: Difference["after"]): string | undefined;
  /** The folders that existed, with their modes. */
  folders: Map<string, number>;
  /** Those of them that no apply made. They stay even if they become empty. */
  usersFolders: Set<string>;
}

interface Request {
  /** The trees of the files now, and afterwards. Their differences must have passed `Preflight`. */
  from: string;
  to: string;
  /** An empty folder for the copies. */
  copies: string;
  originals?: Originals;
}

interface Prepared extends Replaced {
  /** The files that lose content which a filter hides from git, each with the path of its copy. */
  stripped: Map<string, string>;
}

export async function prepareReplacement(git: Git, { from, to, copies, originals }: Request): Promise<Prepared> {
  const root = git.cwd;
  const differences = inWritingOrder(await git.differences(from, to));
  const written = differences.filter(isKept);
  const copyOf = (side: Side, at: number): string => copyPath(copies, side, at, (differences[at] as Difference).path);

  await createStaging(root);
  const paths = written.map(({ path }) => path);
  await checkOutFiles(git, to, paths, String(stagedPath(root, "")));
  keepPermissionsOfMoved(root, differences);
  await pLimit(AT_ONCE).map(differences, async (difference, at) => {
    if (difference.before.mode !== MODES.absent)
      await copyExactly(encodePath(join(root, difference.path)), copyOf("before", at));
    if (isKept(difference)) await restoreDetails(root, difference, copyOf("before", at), originals);
  });
  const replaced = differences.map((difference, at) => ({
    ...difference,
    old: copyOf("before", at),
    staged: stagedPath(root, difference.path),
  }));
  const stripped = await keepFilteredContent(git, { from, to }, replaced);

  const files = await pLimit(AT_ONCE).map(differences, async (difference, at): Promise<ReplacedFile> => {
    if (isKept(difference)) await copyExactly(stagedPath(root, difference.path), copyOf("after", at));
    const before = await describe(difference.before, copyOf("before", at));
    const after = await describe(difference.after, copyOf("after", at));
    return { path: difference.path, before, after };
  });
  const folders = new Map([...(originals?.folders ?? []), ...(await foldersAbove(root, differences))]);
  return { files, folders: [...folders], keptFolders: [...(originals?.usersFolders ?? [])], stripped };
}

/** A renamed file gets its new name before it loses the old, unless the old one stands in the way. */
function inWritingOrder(differences: Difference[]): Difference[] {
  const written = differences.filter(isKept);
  const deleted = differences.filter((difference) => !isKept(difference));
  const paths = new Set(written.map(({ path }) => path.toLowerCase()));
  const needed = new Set([...paths].flatMap((path) => [path, ...foldersOf(path)]));
  const isInTheWay = ({ path }: Difference): boolean =>
    needed.has(path.toLowerCase()) || foldersOf(path.toLowerCase()).some((folder) => paths.has(folder));
  return [...deleted.filter(isInTheWay), ...written, ...deleted.filter((difference) => !isInTheWay(difference))];
}

/** A private file stays private under its new name. */
function keepPermissionsOfMoved(root: string, differences: Difference[]): void {
  const keyOf = ({ mode, object }: Difference[Side]): string => `${mode} ${object}`;
  const deleted = new Map(
    differences.filter((difference) => !isKept(difference)).map(({ path, before }) => [keyOf(before), path]),
  );
  for (const { path, before, after } of differences) {
    const oldPath = deleted.get(keyOf(after));
    if (before.mode !== MODES.absent || !oldPath) continue;
    const found = fileAt(encodePath(join(root, oldPath)));
    if (found?.isFile()) setPermissions(stagedPath(root, path), found, found.mode);
  }
}

/**
 * Gives a staged file what git does not record. An undo gets the original's exact bytes, and any file keeps its owner and
 * permissions: git has only the executable bit, and would make a private file public.
 */
async function restoreDetails(root: string, difference: Difference, old: string, originals?: Originals): Promise<void> {
  const { path, before, after } = difference;
  if (after.mode !== MODES.file && after.mode !== MODES.executable) return;
  const staged = stagedPath(root, path);
  const original = originals?.fileOf(path, after);
  if (original) {
    await rm(staged);
    await copyExactly(original, staged);
  }
  const found = fileAt(old)?.isFile() ? fileAt(encodePath(join(root, path))) : undefined;
  if (!found) return;
  if (before.mode === after.mode) setPermissions(staged, found, found.mode);
  else if (!original) setPermissions(staged, found, withExecutableBits(found.mode, after.mode));
}

/** As git does it: whoever may read an executable file may also execute it. */
function withExecutableBits(permissions: number, gitMode: string): number {
  return gitMode === MODES.executable ? permissions | ((permissions & 0o444) >> 2) : permissions & ~0o111;
}

async function describe(inTree: Difference[Side], copy: string): Promise<ReplacedFile[Side]> {
  return { ...inTree, digest: await digestOf(copy), version: await fileVersion(copy) };
}

async function foldersAbove(root: string, differences: Difference[]): Promise<[string, number][]> {
  const found: [string, number][] = [];
  for (const folder of new Set(differences.flatMap(({ path }) => foldersOf(path)))) {
    const stats = await lstat(encodePath(join(root, folder))).catch(unlessMissing);
    if (stats?.isDirectory()) found.push([folder, stats.mode]);
  }
  return found;
}
