import { existsSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import type { Worktree } from "../domain/changes/worktree.ts";
import { withoutGitLocations } from "../git/command.ts";
import { GLOBAL_CONFIG_FILE } from "../git/layout.ts";
import { packageFile } from "../package-files.ts";
import { withFirst } from "../system/processes/search-path.ts";
import { Redirects } from "./redirects.ts";
import { slotPaths } from "./slot.ts";

/** These variables name the user's or Pi's own files, so they are kept even if they point into the checkout. */
const NEVER_REDIRECTED = /^(HOME|USERPROFILE|PI_\w+)$/;
const PYTHON_FOLDER = packageFile("lib/worktrees/python");

/**
 * The environment for commands in a worktree. No variable points to the user's checkout, and git finds no repository
 * above the worktree and has its own global settings.
 */
export function environmentIn(worktree: Worktree): NodeJS.ProcessEnv {
  const redirects = new Redirects(worktree.redirects ?? []);
  const env: NodeJS.ProcessEnv = {};
  for (const [name, value = ""] of Object.entries(withoutGitLocations(process.env)))
    env[name] = NEVER_REDIRECTED.test(name) ? value : redirectValue(value, redirects);
  const globalConfig = join(worktree.path, ".git", GLOBAL_CONFIG_FILE);
  return {
    ...(worktree.slot === undefined ? env : withSlot(env, worktree.slot, worktree)),
    ...withFirst(PYTHON_FOLDER, "PYTHONPATH", env),
    ...withFirst(dirname(worktree.path), "GIT_CEILING_DIRECTORIES", env),
    ...(existsSync(globalConfig) && { GIT_CONFIG_GLOBAL: globalConfig }),
    PI_SUBAGENT_REDIRECTS: redirects.list.flatMap(({ from, to }) => [from, to]).join("\n"),
  };
}

/** Puts the slot's programs first, and sends to the slot what Python's tools and Cargo would write in shared folders. */
function withSlot(given: NodeJS.ProcessEnv, slot: string, worktree: Worktree): NodeJS.ProcessEnv {
  const { bin, python, scratch } = slotPaths(slot);
  let env = given;
  for (const programs of [bin, join(python, "user/bin")])
    if (existsSync(programs)) env = { ...env, ...withFirst(programs, "PATH", env) };
  const cargoOutput = join(scratch, "cargo");
  return {
    ...env,
    POETRY_VIRTUALENVS_PATH: join(python, "poetry"),
    PI_SUBAGENT_PYTHON_BASE: join(python, "user"),
    ...(sharesCargoOutput(worktree) && { CARGO_TARGET_DIR: cargoOutput, CARGO_BUILD_BUILD_DIR: cargoOutput }),
  };
}

/** A variable that names a single file which was not copied, such as a certificate, keeps its value. */
function redirectValue(value: string, redirects: Redirects): string {
  const own = redirects.path(value);
  const isLeftOut = own !== undefined && !existsSync(own) && existsSync(value) && !statSync(value).isDirectory();
  return isLeftOut ? value : redirects.text(value);
}

/** Whether Cargo's output directory may be shared. Cargo compares only file times, so it would mix up trees' builds. */
function sharesCargoOutput({ root, source = root }: Worktree): boolean {
  const { CARGO_HOME = join(homedir(), ".cargo"), ...env } = process.env;
  if (env.CARGO_TARGET_DIR ?? env.CARGO_BUILD_TARGET_DIR ?? env.CARGO_BUILD_BUILD_DIR) return true;
  return [CARGO_HOME, join(source, ".cargo")]
    .map((directory) => join(directory, "config.toml"))
    .some((file) => existsSync(file) && /^[^#\n]*\b(target|build)-dir\s*=/m.test(readFileSync(file, "utf8")));
}
