import { lstat } from "node:fs/promises";
import { join } from "node:path";
import { type Git, nulSeparated } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { ignore } from "../../shared/errors.ts";

/** Gives the index each file's present spelling. Where case is ignored, git overlooks a rename by case alone. */
export async function stageCaseRenames(git: Git): Promise<void> {
  if (!(await originOf(git.cwd))?.ignoresCase) return;
  const exact = git.configured("core.ignoreCase=false");
  const [tracked, others] = await Promise.all([
    exact.list(["ls-files", "-z"]),
    exact.list(["ls-files", "-z", "--others", "--exclude-standard"]),
  ]);
  const spellings = new Map(tracked.map((path) => [path.toLowerCase(), path]));
  const inodeOf = async (path: string): Promise<number | undefined> =>
    (await lstat(join(git.cwd, path)).catch(ignore))?.ino;
  const renames: { from: string; to: string }[] = [];
  for (const to of others) {
    const from = spellings.get(to.toLowerCase());
    if (from && [undefined, await inodeOf(to)].includes(await inodeOf(from))) renames.push({ from, to });
  }
  if (renames.length === 0) return;
  const update = (flag: string, paths: string[]): Promise<string> =>
    exact.run(["update-index", flag, "-z", "--stdin"], { input: nulSeparated(paths) });
  await update(
    "--force-remove",
    renames.map(({ from }) => from),
  );
  await update(
    "--add",
    renames.map(({ to }) => to),
  );
}
