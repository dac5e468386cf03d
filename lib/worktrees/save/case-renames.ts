import { lstat } from "node:fs/promises";
import { join } from "node:path";
import type { Git } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { unlessMissing } from "../../shared/errors.ts";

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
    (await lstat(join(git.cwd, path)).catch(unlessMissing))?.ino;
  const oldNames: string[] = [];
  const newNames: string[] = [];
  for (const newName of others) {
    const oldName = spellings.get(newName.toLowerCase());
    if (!oldName) continue;
    const oldInode = await inodeOf(oldName);
    // Where the disk tells the names apart, both files may exist.
    const isRenamed = oldInode === undefined || oldInode === (await inodeOf(newName));
    if (!isRenamed) continue;
    oldNames.push(oldName);
    newNames.push(newName);
  }
  await exact.updateIndex("--force-remove", oldNames);
  await exact.updateIndex("--add", newNames);
}
