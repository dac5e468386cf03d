// Once git no longer ignores a secret such as `.env`, the next worktree gets it, and the user's next commit may too.

import { existsSync, statSync } from "node:fs";
import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { dirname, join, posix, relative } from "node:path";
import { foldersOf } from "../../../git/file-names.ts";
import { type Difference, type Git, MODES, withScratchIndex } from "../../../git/git.ts";
import { realPath } from "../../../shared/paths.ts";
import { insideIgnored } from "../../../worktrees/ignored/search-ignored.ts";
import type { MergeContext } from "../context.ts";
import type { Submission } from "../submission.ts";

const IGNORE_FILE = ".gitignore";

/** The user's ignored secrets that the submission's changes would make git stop ignoring. */
export async function secretsUnignoredBy({ versions }: Submission, { git, store }: MergeContext): Promise<string[]> {
  const changes = versions[0].differences.filter(({ path }) => posix.basename(path) === IGNORE_FILE);
  if (changes.length === 0) return [];
  const { secrets } = await insideIgnored([git.cwd], store.folders.root);
  if (secrets.length === 0) return [];
  const paths = secrets.map((secret) => {
    const path = relative(realPath(git.cwd), secret).replaceAll("\\", "/");
    return statSync(secret, { throwIfNoEntry: false })?.isDirectory() ? `${path}/` : path;
  });
  const before = await ignoredWith(git, paths, changes, "before");
  const after = new Set(await ignoredWith(git, paths, changes, "after"));
  return before.filter((path) => !after.has(path));
}

/** Asks git in a scratch folder that has only the user's ignore files, with that side of the changes written over them. */
function ignoredWith(git: Git, paths: string[], changes: Difference[], side: "before" | "after"): Promise<string[]> {
  return withScratchIndex(git, async (scratch, folder) => {
    const tree = join(folder, "tree");
    for (const directory of new Set(["", ...paths.flatMap(foldersOf)])) {
      await mkdir(join(tree, directory), { recursive: true });
      const own = join(git.cwd, directory, IGNORE_FILE);
      if (existsSync(own)) await copyFile(own, join(tree, directory, IGNORE_FILE));
    }
    for (const { path, [side]: version } of changes) {
      const text = version.mode === MODES.absent ? "" : await git.run(["cat-file", "blob", version.object]);
      if (existsSync(dirname(join(tree, path)))) await writeFile(join(tree, path), text);
    }
    const input = paths.map((path) => `${path}\0`).join("");
    return scratch
      .with({ GIT_WORK_TREE: tree })
      .list(["check-ignore", "--no-index", "-z", "--stdin"], { input, allow: 1 });
  });
}
