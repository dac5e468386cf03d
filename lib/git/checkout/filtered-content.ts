// A clean filter such as nbstripout hides part of a file from git, so a file that is written from git's objects lacks it.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type Difference, type Git, isKept, nulSeparated, withScratchIndex } from "../git.ts";
import { mergeText } from "../merge/merge-text.ts";
import { checkOutFiles } from "../snapshot.ts";
import { digestOf, fileAt } from "./exact-files.ts";

/** These filters give back all that they take. */
const LOSSLESS = ["unspecified", "unset", "lfs", "git-crypt"];
const LARGEST_MERGED_BYTES = 64 * 2 ** 20;

/** `old` is a copy of the user's file, and `staged` the file that will replace it. */
type FilePair = Difference & { old: string; staged: string | Buffer };

/**
 * Merges the hidden part of each old file into the staged one. Resolves to the files for which that cannot be done, each
 * with the path of its copy. The trees are what git sees of the old files, and of the new.
 */
export async function keepFilteredContent(
  git: Git,
  { from, to }: { from: string; to: string },
  pairs: FilePair[],
): Promise<Map<string, string>> {
  const filtered = await withFilter(git, pairs);
  const stripped = new Map<string, string>();
  if (filtered.length === 0) return stripped;
  await withScratchIndex(git, async (_, directory) => {
    const paths = filtered.map(({ path }) => path);
    const keptPaths = filtered.filter(isKept).map(({ path }) => path);
    await checkOutFiles(git, from, paths, join(directory, "seen"));
    await checkOutFiles(git, to, keptPaths, join(directory, "plain"));
    for (const pair of filtered) {
      const seen = join(directory, "seen", pair.path);
      const plain = join(directory, "plain", pair.path);
      if ((await contentOf(seen)) === (await contentOf(pair.old))) continue;
      // An undo stages the original, with what was hidden in it then. If that clashes, what is hidden now is newer.
      if (await mergeHidden(git, pair, seen, pair.staged)) continue;
      if (await mergeHidden(git, pair, seen, plain)) continue;
      stripped.set(pair.path, pair.old);
    }
  });
  return stripped;
}

async function withFilter(git: Git, pairs: FilePair[]): Promise<FilePair[]> {
  const files = pairs.filter(({ path, old }) => path.isWellFormed() && fileAt(old)?.isFile());
  if (files.length === 0) return [];
  const input = nulSeparated(files.map(({ path }) => path));
  // Git prints the path, the attribute and its value for each file.
  const fields = (await git.run(["check-attr", "-z", "--stdin", "filter"], { input })).split("\0");
  return files.filter((_, at) => !LOSSLESS.includes(fields[3 * at + 2] as string));
}

/** Stages `next` with the part of the old file that is not in `seen`. Resolves to whether that worked. */
async function mergeHidden(git: Git, pair: FilePair, seen: string, next: string | Buffer): Promise<boolean> {
  const files = [seen, pair.old, next];
  const isMergeable = (file: string | Buffer): boolean => {
    const stats = fileAt(file);
    return !!stats?.isFile() && stats.size <= LARGEST_MERGED_BYTES;
  };
  if (!isKept(pair) || !files.every(isMergeable)) return false;
  const [base = "", ours = "", theirs = ""] = await Promise.all(files.map((file) => readFile(file, "latin1")));
  const merged = await mergeText(git, { base, ours, theirs });
  if (merged === undefined) return false;
  const object = await withScratchIndex(git, async (_, directory) => {
    await writeFile(join(directory, "merged"), merged, "latin1");
    return git.run(["hash-object", `--path=${pair.path}`, "--", join(directory, "merged")]);
  });
  // Git must still see exactly the file that was tested.
  if (object !== pair.after.object) return false;
  await writeFile(pair.staged, merged, "latin1");
  return true;
}

/** A file's digest without its permissions. */
async function contentOf(file: string): Promise<string | undefined> {
  return (await digestOf(file)).split(" ").at(-1);
}
