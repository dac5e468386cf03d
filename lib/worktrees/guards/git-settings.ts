// Git runs the programs that its configuration and hooks name. A sandbox keeps the existing ones read-only, but cannot
// stop an agent from making new ones in a directory that it may write: with a nested repository, for example.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { readdir, rename } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { AccessRule } from "../../../protocol/sandbox.ts";
import { NO_FETCHING } from "../../git/command.ts";
import { Git, MODES } from "../../git/git.ts";
import { adminDirectoryAt } from "../../git/layout.ts";
import { ignore } from "../../shared/errors.ts";
import { expandHome, realPath } from "../../shared/paths.ts";
import { accessTo } from "../../system/sandbox/access.ts";

/** The keys that `git init`, `clone` and `submodule` write, and an author's name. None of them names a program. */
const HARMLESS_KEYS = [
  /^core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|worktree)$/,
  /^(extensions\.(objectformat|refstorage)|user\.(name|email))$/,
  /^(remote\..+\.(url|fetch)|branch\..+\.(remote|merge)|submodule\..+\.(url|active))$/,
];
/** Git would wait for ever on a named pipe in place of one of its files. */
const DEADLINE_MS = 30_000;

/** Where the user's git takes its settings from when it is run in `directory`. */
export interface GitSettings {
  directory: string;
  /** Absent if git finds no repository there, or refuses it because another user owns it. */
  repository: { gitDir: string; commonDir: string; hooks: string } | undefined;
  entries: { file: string; key: string }[];
}

export async function gitSettingsOf(directory: string): Promise<GitSettings> {
  // The user's git obeys a `commondir` file, which ours would otherwise ignore.
  const git = new Git(directory, { env: { GIT_COMMON_DIR: undefined }, signal: AbortSignal.timeout(DEADLINE_MS) });
  // Where git fails, as outside a repository or with a file that it cannot parse, it runs no program for the user either.
  const [found, listing = ""] = await Promise.all([
    git.run(["rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir", "--show-cdup"]).catch(ignore),
    git.run(["config", "-z", "--list", "--show-origin"]).catch(ignore),
  ]);
  const [gitDir, commonDir, top = ""] = found?.split("\n") ?? [];
  const entries = [...listing.matchAll(/([^\0]+)\0([^\0\n]+)\n?([^\0]*)\0/g)]
    .filter(([, origin]) => origin?.startsWith("file:"))
    .map(([, origin = "", key = "", value = ""]) => ({
      file: resolve(directory, top, origin.slice("file:".length)),
      key,
      value,
    }));
  if (!gitDir || !commonDir) return { directory, repository: undefined, entries };
  const hooks = entries.findLast(({ key }) => key === "core.hookspath")?.value ?? join(commonDir, "hooks");
  return { directory, repository: { gitDir, commonDir, hooks: resolve(directory, top, expandHome(hooks)) }, entries };
}

/** The settings in the directory itself, and in each repository inside it. Folders that git ignores are not searched. */
export async function gitSettingsWithin(directory: string): Promise<GitSettings[]> {
  const own = await gitSettingsOf(directory);
  const real = realPath(directory);
  const listing = own.repository ? nestedRepositories(directory) : readdir(directory);
  // A folder or an index that cannot be read stops the user's git too.
  const names = await listing.catch(ignore);
  const found = [own];
  for (const nested of new Set(names?.map((name) => resolve(real, name))))
    if (nested !== real && existsSync(join(nested, ".git")) && realPath(nested) === nested)
      found.push(...(await gitSettingsWithin(nested)));
  return found;
}

/**
 * Renames the settings that a run with these rules could have written, and that could make git run a program. Call it
 * once the run's processes have ended. Resolves to the new names.
 */
export async function disableWritableSettings(directory: string, rules: AccessRule[]): Promise<string[]> {
  const renamed: string[] = [];
  for (const settings of await gitSettingsWithin(directory)) {
    const paths = (await riskyPaths(settings)).map((path) => realPath(path));
    const path = paths.find((path) => accessTo(path, rules) === "write");
    // Two directories may share a file.
    if (!path || !existsSync(path)) continue;
    const name = `${path}.disabled-${randomUUID().slice(0, 8)}`;
    await rename(path, name);
    renamed.push(name);
  }
  // Without one file, git may go on to read another.
  return renamed.length > 0 ? [...renamed, ...(await disableWritableSettings(directory, rules))] : [];
}

/** Each path decides whether git reads the ones after it. */
async function riskyPaths({ directory, repository, entries }: GitSettings): Promise<string[]> {
  // A `commondir` file belongs in a linked worktree's folder. Beside a configuration, it makes git read another one.
  const redirects = [repository?.gitDir ?? join(directory, ".git")]
    .filter((gitDir) => ["commondir", "config"].every((name) => existsSync(join(gitDir, name))))
    .map((gitDir) => join(gitDir, "commondir"));
  const files = entries.filter(({ key }) => !HARMLESS_KEYS.some((keys) => keys.test(key))).map(({ file }) => file);
  const hooks = repository && (await hasHooks(repository.hooks)) ? [repository.hooks] : [];
  // Our own commands would take their settings from a folder with this name.
  const admin = [adminDirectoryAt(directory)].filter(existsSync);
  return [...admin, ...redirects, ...files, ...hooks];
}

async function hasHooks(folder: string): Promise<boolean> {
  // The folder may be missing, or no folder at all, as with `core.hooksPath=/dev/null`.
  const names = (await readdir(folder).catch(ignore)) ?? [];
  return names.some((name) => !name.endsWith(".sample"));
}

/** Submodules and untracked repositories. */
async function nestedRepositories(directory: string): Promise<string[]> {
  const git = new Git(directory, { env: NO_FETCHING, signal: AbortSignal.timeout(DEADLINE_MS) });
  const entries = await git.list(["ls-files", "-z", "--stage", "--others", "--exclude-standard"]);
  return entries
    .filter((entry) => entry.startsWith(`${MODES.submodule} `) || entry.endsWith("/"))
    .map((entry) => entry.replace(/^\d+ \w+ \d\t/, ""));
}
