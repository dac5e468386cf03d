// Builds the command line and the environment of our git commands, so that neither the user's configuration nor an
// agent's can change what they do.

import { existsSync } from "node:fs";
import { devNull } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import type { Confinement } from "../../protocol/sandbox.ts";
import { realPath } from "../shared/paths.ts";
import { type Command, confine } from "../system/sandbox/command.ts";
import { adminDirectoryAt } from "./layout.ts";

/** Overrides whatever in the user's configuration could run a program, hide a change or refuse a file. */
const SETTINGS = [
  `core.hooksPath=${devNull}`,
  "core.fsmonitor=false",
  "core.ignoreStat=false",
  "core.longpaths=true",
  "core.splitIndex=false",
  // Preloading uses threads that cost more CPU than they save on a local disk, and a batch keeps every core busy.
  "core.preloadIndex=false",
  "core.safecrlf=false",
  "core.packedRefsTimeout=10000",
  "core.filesRefLockTimeout=2000",
  "reftable.lockTimeout=10000",
  "submodule.recurse=false",
  "apply.ignoreWhitespace=no",
];

const NAME = "pi-subagent-pool";
const EMAIL = "subagent@pi.invalid";
export const IDENTITY = {
  GIT_AUTHOR_NAME: NAME,
  GIT_AUTHOR_EMAIL: EMAIL,
  GIT_COMMITTER_NAME: NAME,
  GIT_COMMITTER_EMAIL: EMAIL,
};
/** For a repository that an agent may have configured. Git would fetch a missing object with the program named there. */
export const NO_FETCHING = { GIT_ALLOW_PROTOCOL: "none" };
const ENVIRONMENT = {
  ...IDENTITY,
  // Without this, `git status` would rewrite the user's index.
  GIT_OPTIONAL_LOCKS: "0",
  GIT_TERMINAL_PROMPT: "0",
  LC_ALL: "C",
};
/** These variables override git's working directory, so they would point a command at the user's tree or index. */
const GIT_LOCATIONS =
  /^GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|PREFIX|DIFF_OPTS|\w+_PATHSPECS)$/;

export interface GitOptions {
  /** Added to our own environment. */
  env?: NodeJS.ProcessEnv;
  /** Git settings, each as `key=value`. */
  settings?: string[];
  /** Ends a command that is running. */
  signal?: AbortSignal;
  sandbox?: Confinement;
}

export function gitCommand(args: string[], cwd: string, options: GitOptions): Command {
  const locations = trustedLocations(cwd, options.env?.GIT_DIR);
  const env = { ...withoutGitLocations(process.env), ...ENVIRONMENT, ...locations, ...options.env };
  const settings = [...SETTINGS, ...(options.settings ?? [])].flatMap((setting) => ["-c", setting]);
  const sandbox = options.sandbox && withAdminDirectory(options.sandbox, locations);
  return confine({ file: "git", args: [...settings, ...args], cwd, env }, sandbox);
}

export function withoutGitLocations(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !GIT_LOCATIONS.test(name)));
}

/**
 * Git takes its configuration from the common directory. In a run's repository that is our admin directory, while HEAD,
 * the index and the refs are still the agent's. Elsewhere this overrides a `commondir` file, which an agent could add.
 */
function trustedLocations(cwd: string, gitDir = resolve(cwd, ".git")): NodeJS.ProcessEnv {
  if (basename(gitDir) !== ".git") return {};
  const admin = adminDirectoryAt(dirname(gitDir));
  if (existsSync(admin)) return { GIT_DIR: gitDir, GIT_WORK_TREE: cwd, GIT_COMMON_DIR: admin };
  return existsSync(join(gitDir, "config")) ? { GIT_COMMON_DIR: gitDir } : {};
}

/** Makes the admin directory readable in the sandbox, if the command uses one. */
function withAdminDirectory(sandbox: Confinement, { GIT_DIR, GIT_COMMON_DIR }: NodeJS.ProcessEnv): Confinement {
  if (!GIT_DIR || !GIT_COMMON_DIR) return sandbox;
  return { ...sandbox, rules: [...sandbox.rules, { path: realPath(GIT_COMMON_DIR), access: "read" }] };
}
