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
  const slot = worktree.slot === undefined ? undefined : slotPaths(worktree.slot);
  const env = Object.fromEntries(
    Object.entries(withoutGitLocations(process.env)).map(([name, value = ""]) => [
      name,
      NEVER_REDIRECTED.test(name) ? value : redirectValue(value, redirects),
    ]),
  ) as NodeJS.ProcessEnv;
  const globalConfig = join(worktree.path, ".git", GLOBAL_CONFIG_FILE);
  if (slot && existsSync(slot.bin)) Object.assign(env, withFirst(slot.bin, "PATH", env));
  const pipsPrograms = slot && join(slot.python, "user/bin");
  if (pipsPrograms && existsSync(pipsPrograms)) Object.assign(env, withFirst(pipsPrograms, "PATH", env));
  return {
    ...env,
    ...(slot && {
      POETRY_VIRTUALENVS_PATH: join(slot.python, "poetry"),
      PI_SUBAGENT_PYTHON_BASE: join(slot.python, "user"),
    }),
    ...withFirst(PYTHON_FOLDER, "PYTHONPATH", env),
    ...withFirst(dirname(worktree.path), "GIT_CEILING_DIRECTORIES", env),
    ...(slot && sharesCargoOutput(worktree) && ownCargoOutput(slot.scratch)),
    ...(existsSync(globalConfig) && { GIT_CONFIG_GLOBAL: globalConfig }),
    PI_SUBAGENT_REDIRECTS: redirects.list.flatMap(({ from, to }) => [from, to]).join("\n"),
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

function ownCargoOutput(scratch: string): NodeJS.ProcessEnv {
  return { CARGO_TARGET_DIR: join(scratch, "cargo"), CARGO_BUILD_BUILD_DIR: join(scratch, "cargo") };
}
