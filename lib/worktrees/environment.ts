import { existsSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import type { Checkout } from "../domain/checkout.ts";
import { packageFile } from "../package-files.ts";
import { withFirst } from "../processes/search-path.ts";
import { Redirects } from "./redirects.ts";
import { slotPaths } from "./slot.ts";

/** These variables override git's working directory, so they would point a command at the user's tree or index. */
const GIT_LOCATIONS =
  /^GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|PREFIX|DIFF_OPTS|\w+_PATHSPECS)$/;
/** These variables name the user's or Pi's own files, so they are kept even if they point into the checkout. */
const NEVER_REDIRECTED = /^(HOME|USERPROFILE|PI_\w+)$/;
const WRAPPER_FOLDER = packageFile("lib/worktrees/bin");
const PYTHON_FOLDER = packageFile("lib/worktrees/python");

export function withoutGitLocations(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !GIT_LOCATIONS.test(name)));
}

/**
 * The environment for commands in a worktree. No variable points to the user's checkout, and git finds no repository
 * above the worktree and has its own stash and settings.
 */
export function environmentIn(checkout: Checkout): NodeJS.ProcessEnv {
  const redirects = new Redirects(checkout.redirects ?? []);
  const slot = checkout.slot === undefined ? undefined : slotPaths(checkout.slot);
  const env = Object.fromEntries(
    Object.entries(withoutGitLocations(process.env)).map(([name, value = ""]) => [
      name,
      NEVER_REDIRECTED.test(name) ? value : redirectValue(value, redirects),
    ]),
  ) as NodeJS.ProcessEnv;
  if (slot && existsSync(slot.bin)) Object.assign(env, withFirst(slot.bin, "PATH", env));
  return {
    ...env,
    ...withFirst(WRAPPER_FOLDER, "PATH", env),
    ...withFirst(PYTHON_FOLDER, "PYTHONPATH", env),
    ...withFirst(dirname(checkout.path), "GIT_CEILING_DIRECTORIES", env),
    ...(slot && sharesCargoOutput(checkout) && ownCargoOutput(slot.scratch)),
    ...withGitSettings(env, gitSettingsOf(checkout)),
    PI_SUBAGENT_HOME: env.HOME,
    PI_SUBAGENT_SNAPSHOT: checkout.base === checkout.head ? undefined : checkout.base,
    PI_SUBAGENT_GIT_DIR: adminDirectory(checkout),
    PI_SUBAGENT_REDIRECTS: redirects.list.flatMap(({ from, to }) => [from, to]).join("\n"),
  };
}

/** The directory where git keeps a worktree's HEAD and index. It has the name of the run's branch. */
export function adminDirectory({ commonDir, branch }: Checkout): string {
  return join(commonDir, "worktrees", branch);
}

/** A variable that names a single file which was not copied, such as a certificate, keeps its value. */
function redirectValue(value: string, redirects: Redirects): string {
  const own = redirects.path(value);
  const isLeftOut = own !== undefined && !existsSync(own) && existsSync(value) && !statSync(value).isDirectory();
  return isLeftOut ? value : redirects.text(value);
}

/** Whether Cargo's output directory may be shared. Cargo compares only file times, so it would mix up trees' builds. */
function sharesCargoOutput({ root, source = root }: Checkout): boolean {
  const { CARGO_HOME = join(homedir(), ".cargo"), ...env } = process.env;
  if (env.CARGO_TARGET_DIR ?? env.CARGO_BUILD_TARGET_DIR ?? env.CARGO_BUILD_BUILD_DIR) return true;
  return [CARGO_HOME, join(source, ".cargo")]
    .map((directory) => join(directory, "config.toml"))
    .some((file) => existsSync(file) && /^[^#\n]*\b(target|build)-dir\s*=/m.test(readFileSync(file, "utf8")));
}

function ownCargoOutput(scratch: string): NodeJS.ProcessEnv {
  return { CARGO_TARGET_DIR: join(scratch, "cargo"), CARGO_BUILD_BUILD_DIR: join(scratch, "cargo") };
}

function gitSettingsOf(checkout: Checkout): [key: string, value: string][] {
  // bin/git writes the run's `git config` to this file.
  const own = join(adminDirectory(checkout), "subagent-config");
  const settings: [string, string][] = [[`includeIf.gitdir:**/worktrees/${checkout.branch}.path`, own]];
  // In a sandbox these would fail after a commit, since they write to the repository's refs and packs.
  if (checkout.sandbox) settings.push(["gc.auto", "0"], ["maintenance.auto", "false"]);
  // A worktree's paths are longer than the checkout's, and git on Windows stops at 260 characters by default.
  return process.platform === "win32" ? [...settings, ["core.longpaths", "true"]] : settings;
}

function withGitSettings({ GIT_CONFIG_COUNT }: NodeJS.ProcessEnv, settings: [string, string][]): NodeJS.ProcessEnv {
  const first = Number(GIT_CONFIG_COUNT) || 0;
  const variables = settings.flatMap(([key, value], at) => [
    [`GIT_CONFIG_KEY_${first + at}`, key],
    [`GIT_CONFIG_VALUE_${first + at}`, value],
  ]);
  return { GIT_CONFIG_COUNT: String(first + settings.length), ...Object.fromEntries(variables) };
}
