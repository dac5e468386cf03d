// Copies what a run's repository needs from the user's git directory. They are copies, so that the run cannot change them.

import { existsSync } from "node:fs";
import { cp, mkdir, readdir, realpath, symlink } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { adminDirectoryAt } from "../../git/layout.ts";
import { Redirects } from "../redirects.ts";
import type { UsersConfig } from "./own-config.ts";

/** Entries of the git directory that no filter or hook has put there: git's own, ours, and those of Git LFS. */
const KNOWN =
  /^([A-Z_]+|.*\.lock|branches|common(dir)?|config.*|description|fsmonitor.*|gc\..*|gitdir|hooks|(shared)?index.*|info|lfs|locked|logs|lost-found|modules|objects|packed-refs.*|rebase-.*|refs|reftable|remotes|rr-cache|sequencer|shallow|subagent-.*|worktrees)$/;

export async function copyGitFiles(worktree: Worktree, users: UsersConfig): Promise<void> {
  const { commonDir, path } = worktree;
  const gitDir = join(path, ".git");
  await copyIfPresent(commonDir, gitDir, "info/exclude");
  await copyIfPresent(commonDir, gitDir, "info/attributes");
  await copyIfPresent(users.gitDir, gitDir, "info/sparse-checkout");
  await copyHooks(worktree, users);
  const hasFilter = users.entries.some(({ key }) => /^filter\.(?!lfs\.)/.test(key));
  for (const to of [gitDir, adminDirectoryAt(path)]) {
    await copyIfPresent(commonDir, to, "shallow");
    if (hasFilter) for (const from of new Set([users.gitDir, commonDir])) await copyFilterFiles(from, to);
  }
}

async function copyIfPresent(from: string, to: string, name: string): Promise<void> {
  if (existsSync(join(from, name)))
    await cp(join(from, name), join(to, name), { recursive: true, dereference: true, force: false });
}

/** A hook that is a link to one of the project's scripts leads to the worktree's version of it. */
async function copyHooks({ commonDir, path }: Worktree, { root }: UsersConfig): Promise<void> {
  const from = join(commonDir, "hooks");
  const to = join(path, ".git/hooks");
  await mkdir(to);
  if (!existsSync(from)) return;
  const redirects = new Redirects([
    { from: commonDir, to: commonDir },
    { from: root, to: path },
  ]);
  for (const name of await readdir(from)) {
    if (name.endsWith(".sample") || !existsSync(join(from, name))) continue;
    const script = redirects.path(await realpath(join(from, name)));
    if (script) await symlink(script, join(to, name));
    else await copyIfPresent(from, to, name);
  }
}

/** A filter such as git-crypt reads its key from the git directory. A store of contents, like git-annex's, is linked. */
async function copyFilterFiles(from: string, to: string): Promise<void> {
  for (const entry of await readdir(from, { withFileTypes: true })) {
    const { name } = entry;
    if (KNOWN.test(name) || entry.isSocket() || entry.isFIFO() || existsSync(join(to, name))) continue;
    const isStore = existsSync(join(from, name, "objects"));
    if (isStore) await symlink(join(from, name), join(to, name), "junction");
    else await copyIfPresent(from, to, name);
  }
}
