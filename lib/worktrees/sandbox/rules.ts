// Decides which paths a run's commands may write and read. docs/sandbox.md has the same as a table.

import { existsSync, mkdirSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import type { AccessRule } from "../../../protocol/sandbox.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Sandbox } from "../../domain/options.ts";
import { GLOBAL_CONFIG_FILE, REFUSE_PUSHES_FILE } from "../../git/layout.ts";
import { expandHome, isInside, realPath } from "../../shared/paths.ts";
import { socketFolders } from "../../system/rpc/server.ts";
import { accessTo } from "../../system/sandbox/access.ts";
import type { GitSettings } from "../guards/git-settings.ts";
import { slotPaths } from "../slot.ts";

/** In a repository's git directory, whatever can make the user's own git run a program. */
const GIT_SETTINGS = [
  "commondir",
  "config",
  "config.worktree",
  GLOBAL_CONFIG_FILE,
  REFUSE_PUSHES_FILE,
  "hooks",
  "modules",
  "worktrees",
];

export interface Places {
  agentDir: string;
  storageDir: string;
  projectDir: string;
  /** Those of the project's directory, and then of the repositories inside it if the run can write there. */
  git: GitSettings[];
  /** Those of the repositories in folders that git ignores, if the run can write there. */
  ignoredGitFolders?: string[];
  checkout: Worktree | undefined;
  /** The folder of the run's temporary files. */
  folder: string;
  /** Pi's own, which no option gives back. */
  credentials: string[];
  /** Hidden unless `allowRead` names them. */
  usualCredentials: string[];
  /** Git's configuration files that hold a credential, each with the copy to show unless `allowRead` names it. */
  cleanGitConfigs: Map<string, string>;
  /** Hidden unless `allowWrite` names them. */
  sockets: string[];
}

/** `mayEdit` says whether the project, or the run's worktree if it has one, can be written. */
export function rulesFor(sandbox: Sandbox, places: Places, mayEdit: boolean): AccessRule[] {
  const { allowWrite, allowRead = [], denyRead } = sandbox;
  const { storageDir, projectDir, checkout: worktree, folder, git } = places;
  const cwd = worktree ? resolve(worktree.path, worktree.prefix) : projectDir;
  const denied = denyRead.map((path) => realPath(resolve(projectDir, expandHome(path))));
  const allowed = allowWrite
    .flatMap((path) => allowedPath(expandHome(path), path.startsWith("..") ? projectDir : cwd))
    .filter((path) => !denied.some((other) => isInside(other, path)));
  for (const path of allowed) if (!existsSync(path)) mkdirSync(path, { recursive: true });
  const work = worktree ? worktreePaths(worktree) : [projectDir];
  const readable = allowRead.flatMap((path) => allowedPath(expandHome(path), projectDir));
  const usual = places.usualCredentials
    .map((path) => realPath(path))
    .filter((path) => !readable.some((other) => isInside(other, path)));
  const alwaysHidden = rulesOf("none", [...denied, ...places.sockets]);
  const exceptions = readable.filter(
    (path) => usual.some((other) => isInside(other, path)) && accessTo(path, alwaysHidden) !== "none",
  );
  const rules = [
    ...rulesOf("none", usual),
    ...rulesOf("read", exceptions),
    ...rulesOf("none", [...places.credentials, ...denied, ...copiesOf(denied, worktree)]),
    // Other runs' worktrees have copies of the denied files.
    ...rulesOf("none", [join(storageDir, "worktrees"), dirname(folder), ...socketFolders(storageDir)]),
    ...rulesOf(
      "none",
      places.sockets.filter((path) => !allowed.includes(realPath(path))),
    ),
    ...rulesOf("read", worktree?.slot ? [worktree.slot] : []),
    ...rulesOf(
      mayEdit ? "write" : "read",
      work.filter((path) => mayEdit || !allowed.includes(realPath(path))),
    ),
    ...rulesOf("write", [join(folder, "own"), ...allowed]),
  ];
  for (const [path, substitute] of places.cleanGitConfigs)
    if (accessTo(path, rules) !== "none" && !readable.some((other) => isInside(other, path)))
      rules.push({ path, access: "none", substitute });
  const isWritable = (path: string): boolean => accessTo(realPath(path), rules) === "write";
  // A command that could commit could also delete commits, so git's folders are read-only unless they are named.
  const gitFolders = git.flatMap(({ repository }) => (repository ? [repository.gitDir, repository.commonDir] : []));
  const history = [...gitFolders, ...(places.ignoredGitFolders ?? [])].filter(
    (path) => isWritable(path) && !allowed.includes(realPath(path)),
  );
  rules.push(...rulesOf("read", history));
  // Only a folder that exists can be protected. Git shows none of these while it is empty.
  const hooks = git.flatMap(({ repository }) =>
    repository ? [join(repository.commonDir, "hooks"), repository.hooks] : [],
  );
  for (const path of [join(projectDir, ".pi"), ...hooks])
    if (isWritable(path) && !existsSync(path)) mkdirSync(path, { recursive: true });
  return withFixedAncestors([...rules, ...rulesOf("read", protectedPaths(places).filter(isWritable))]);
}

/** The folders in which git and Git LFS keep the contents of files. */
export function objectStores(commonDir: string): string[] {
  return ["objects", "lfs"].map((name) => join(commonDir, name));
}

function worktreePaths(worktree: Worktree): string[] {
  const slot = worktree.slot ? slotPaths(worktree.slot) : undefined;
  // With a rule of its own, `.git` cannot be replaced by a link.
  return [worktree.path, join(worktree.path, ".git"), ...(slot ? [slot.venv, slot.python, slot.scratch] : [])];
}

/** These stay read-only inside a folder that can be written. */
function protectedPaths({ agentDir, storageDir, projectDir, git, checkout: worktree }: Places): string[] {
  const inGit = git.flatMap(({ directory, repository, entries }) => [
    ...GIT_SETTINGS.map((name) => join(repository?.commonDir ?? join(directory, ".git"), name)),
    ...(repository ? [repository.hooks] : []),
    ...entries.map(({ file }) => file),
  ]);
  // In a linked worktree or a submodule, `.git` is a file that names the repository.
  const links = [...git.map(({ directory }) => directory), ...(worktree ? [worktree.path] : [])]
    .map((root) => join(root, ".git"))
    .filter((path) => existsSync(path) && !existsSync(join(path, "HEAD")));
  return [agentDir, storageDir, join(projectDir, ".pi"), ...inGit, ...links];
}

/** Nothing for a link in the project that leads out of it, since an agent or a stranger may have made that link. */
function allowedPath(given: string, base: string): string[] {
  const path = resolve(base, given);
  const real = realPath(resolve(base, given));
  return path !== given && isInside(base, path) && !isInside(realPath(base), real) ? [] : [real];
}

function copiesOf(paths: string[], worktree: Worktree | undefined): string[] {
  if (!worktree) return [];
  const copies = (worktree.redirects ?? []).filter(({ to }) => isInside(dirname(worktree.path), to));
  return [{ from: worktree.root, to: worktree.path }, ...copies].flatMap(({ from, to }) =>
    paths
      .filter((path) => isInside(from, path) && (path !== from || to !== worktree.path))
      .map((path) => join(to, relative(from, path))),
  );
}

/** A path with a rule cannot be renamed. Without one, the folder above a protected path could be moved aside. */
function withFixedAncestors(rules: AccessRule[]): AccessRule[] {
  const ancestors = new Set<string>();
  for (const { path } of rules.filter(({ access }) => access !== "write"))
    for (
      let above = dirname(path);
      above !== dirname(above) && accessTo(above, rules) === "write";
      above = dirname(above)
    )
      if (!rules.some((rule) => rule.path === above)) ancestors.add(above);
  return [...rules, ...rulesOf("write", [...ancestors])];
}

function rulesOf(access: AccessRule["access"], paths: string[]): AccessRule[] {
  return [...new Set(paths.map((path) => realPath(path)))].map((path) => ({ path, access }));
}
