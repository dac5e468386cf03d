// Set-up that `git worktree add` omits, for repositories with filters or with unusual configuration.
import { readdir, readFile, realpath, symlink } from "node:fs/promises";
import { join } from "node:path";
import type { Checkout } from "../domain/checkout.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { adminDirectory } from "./environment.ts";
import { Git } from "./git.ts";

/** Entries of the git directory that need no link: git's own, ours, and those that Git LFS finds by itself. */
const KNOWN =
  /^([A-Z_]+|.*\.lock|branches|common(dir)?|config.*|description|fsmonitor.*|gc\..*|gitdir|hooks|(shared)?index.*|info|lfs|locked|logs|lost-found|modules|objects|packed-refs.*|rebase-.*|refs|reftable|remotes|rr-cache|sequencer|shallow|subagent-.*|worktrees)$/;

/** A filter such as git-crypt reads its key from the git directory, so such files are linked into the worktree's. */
export async function linkFilterFiles(parent: Git, checkout: Checkout): Promise<void> {
  const filters = await parent.run(["config", "--name-only", "--get-regexp", "^filter\\."], { allow: 1 });
  if (filters.split("\n").every((key) => !key || key.startsWith("filter.lfs."))) return;
  for (const home of new Set([await parent.run(["rev-parse", "--absolute-git-dir"]), checkout.commonDir])) {
    for (const name of await readdir(home)) {
      if (!KNOWN.test(name))
        await symlink(join(home, name), join(adminDirectory(checkout), name), "junction").catch(ignore);
    }
  }
}

/**
 * Ensures that a plain `git` in the worktree acts on the worktree. With `extensions.worktreeConfig`, a worktree
 * inherits `core.worktree` and `core.bare`, and a submodule's worktree would then treat the repository itself as its
 * files.
 */
export async function ensureTopLevel(checkout: Checkout): Promise<void> {
  // Most repositories set neither key, and reading the files shows that without starting git.
  const inherited = [join(adminDirectory(checkout), "config.worktree"), join(checkout.commonDir, "config")];
  const texts = await Promise.all(inherited.map((file) => readFile(file, "utf8").catch(() => "")));
  if (!texts.some((text) => /worktree|bare\s*(?!\s|=\s*false)|include/i.test(text))) return;
  const git = new Git(checkout.path);
  const path = await realpath(checkout.path);
  const isRight = async (): Promise<boolean> =>
    (await git.run(["rev-parse", "--show-toplevel"]).then(realpath).catch(ignore)) === path;
  if (await isRight()) return;
  const config = ["config", "--file", join(adminDirectory(checkout), "config.worktree")];
  await new Git(checkout.root).run([...config, "core.bare", "false"]);
  await new Git(checkout.root).run([...config, "core.worktree", path]);
  if (await isRight()) return;
  throw new SubagentError(
    "WORKTREE_FAILED",
    `Git would act on other files than the worktree's. Check core.worktree in ${checkout.commonDir}, or leave out "worktree".`,
  );
}
