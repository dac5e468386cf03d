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
import { slotPaths, worktreesFolder } from "../slot.ts";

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
  worktree: Worktree | undefined;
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

/** The real paths of what the sandbox's settings name. */
interface NamedPaths {
  writable: string[];
  readable: string[];
  denied: string[];
}

/** `mayEdit` says whether the project, or the run's worktree if it has one, can be written. */
export function rulesFor(sandbox: Sandbox, places: Places, mayEdit: boolean): AccessRule[] {
  const named = resolveNamedPaths(sandbox, places);
  for (const path of named.writable) if (!existsSync(path)) mkdirSync(path, { recursive: true });
  // Each step looks at what the rules so far allow.
  const rules = [...hidingRules(named, places), ...workRules(named, places, mayEdit)];
  rules.push(...gitConfigSubstitutes(rules, named, places));
  rules.push(...historyRules(rules, named, places));
  rules.push(...settingsRules(rules, places));
  return withFixedAncestors(rules);
}

/** The folders in which git and Git LFS keep the contents of files. */
export function objectStores(commonDir: string): string[] {
  return ["objects", "lfs"].map((name) => join(commonDir, name));
}

function resolveNamedPaths(sandbox: Sandbox, { projectDir, worktree }: Places): NamedPaths {
  const { allowWrite, allowRead = [], denyRead } = sandbox;
  const cwd = worktree ? resolve(worktree.path, worktree.prefix) : projectDir;
  const denied = denyRead.map((path) => realPath(resolve(projectDir, expandHome(path))));
  const writable = allowWrite
    .flatMap((path) => allowedPath(expandHome(path), path.startsWith("..") ? projectDir : cwd))
    .filter((path) => !isInsideAny(denied, path));
  const readable = allowRead.flatMap((path) => allowedPath(expandHome(path), projectDir));
  return { writable, readable, denied };
}

/** Hides credentials, denied paths, other runs' files and services' sockets. */
function hidingRules({ writable, readable, denied }: NamedPaths, places: Places): AccessRule[] {
  const { storageDir, worktree, folder, sockets } = places;
  const usual = places.usualCredentials.map((path) => realPath(path)).filter((path) => !isInsideAny(readable, path));
  const alwaysHidden = rulesOf("none", [...denied, ...sockets]);
  const exceptions = readable.filter((path) => isInsideAny(usual, path) && accessTo(path, alwaysHidden) !== "none");
  const hiddenSockets = sockets.filter((path) => !writable.includes(realPath(path)));
  return [
    ...rulesOf("none", usual),
    ...rulesOf("read", exceptions),
    ...rulesOf("none", [...places.credentials, ...denied, ...copiesOf(denied, worktree)]),
    // Other runs' worktrees have copies of the denied files.
    ...rulesOf("none", [worktreesFolder(storageDir), dirname(folder), ...socketFolders(storageDir)]),
    ...rulesOf("none", hiddenSockets),
  ];
}

/** Opens the places where the run works. */
function workRules({ writable }: NamedPaths, { projectDir, worktree, folder }: Places, mayEdit: boolean): AccessRule[] {
  const work = worktree ? worktreePaths(worktree) : [projectDir];
  const notNamed = work.filter((path) => !writable.includes(realPath(path)));
  return [
    ...rulesOf("read", worktree?.slot ? [worktree.slot] : []),
    ...(mayEdit ? rulesOf("write", work) : rulesOf("read", notNamed)),
    ...rulesOf("write", [join(folder, "own"), ...writable]),
  ];
}

function gitConfigSubstitutes(rules: AccessRule[], { readable }: NamedPaths, places: Places): AccessRule[] {
  return [...places.cleanGitConfigs]
    .filter(([path]) => accessTo(path, rules) !== "none" && !isInsideAny(readable, path))
    .map(([path, substitute]) => ({ path, access: "none", substitute }));
}

/** A command that could commit could also delete commits, so git's folders are read-only unless they are named. */
function historyRules(rules: AccessRule[], { writable }: NamedPaths, places: Places): AccessRule[] {
  const { git, ignoredGitFolders = [] } = places;
  const gitFolders = git.flatMap(({ repository }) => (repository ? [repository.gitDir, repository.commonDir] : []));
  const exposed = [...gitFolders, ...ignoredGitFolders].filter(
    (path) => isWritable(path, rules) && !writable.includes(realPath(path)),
  );
  return rulesOf("read", exposed);
}

/** Keeps git's and Pi's settings read-only, since the user's own programs obey them outside the sandbox. */
function settingsRules(rules: AccessRule[], places: Places): AccessRule[] {
  const hooks = places.git.flatMap(({ repository }) =>
    repository ? [join(repository.commonDir, "hooks"), repository.hooks] : [],
  );
  // Only a folder that exists can be protected. Git shows none of these while it is empty.
  for (const path of [join(places.projectDir, ".pi"), ...hooks])
    if (isWritable(path, rules) && !existsSync(path)) mkdirSync(path, { recursive: true });
  const exposed = protectedPaths(places).filter((path) => isWritable(path, rules));
  return rulesOf("read", exposed);
}

function isWritable(path: string, rules: AccessRule[]): boolean {
  return accessTo(realPath(path), rules) === "write";
}

function isInsideAny(folders: string[], path: string): boolean {
  return folders.some((folder) => isInside(folder, path));
}

function worktreePaths(worktree: Worktree): string[] {
  const slot = worktree.slot ? slotPaths(worktree.slot) : undefined;
  // With a rule of its own, `.git` cannot be replaced by a link.
  return [worktree.path, join(worktree.path, ".git"), ...(slot ? [slot.venv, slot.python, slot.scratch] : [])];
}

/** These stay read-only inside a folder that can be written. */
function protectedPaths({ agentDir, storageDir, projectDir, git, worktree }: Places): string[] {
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
  const real = realPath(path);
  const isWrittenAsInside = path !== given && isInside(base, path);
  return isWrittenAsInside && !isInside(realPath(base), real) ? [] : [real];
}

/** Where the worktree, or a sibling beside it, has its copies of these paths. */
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
  for (const { path } of rules.filter(({ access }) => access !== "write")) {
    let above = dirname(path);
    while (above !== dirname(above) && accessTo(above, rules) === "write") {
      if (!rules.some((rule) => rule.path === above)) ancestors.add(above);
      above = dirname(above);
    }
  }
  return [...rules, ...rulesOf("write", [...ancestors])];
}

function rulesOf(access: AccessRule["access"], paths: string[]): AccessRule[] {
  return [...new Set(paths.map((path) => realPath(path)))].map((path) => ({ path, access }));
}
