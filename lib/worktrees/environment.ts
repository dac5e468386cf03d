import { basename, dirname, join } from "node:path";
import { packageFile } from "../package-files.ts";
import { withFirst } from "../processes/search-path.ts";
import type { Checkout } from "../shapes/checkout.ts";

/** Git obeys these over the working directory, so they would aim a command at the user's own tree or index. */
const REDIRECTS =
  /^GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|PREFIX|DIFF_OPTS|\w+_PATHSPECS)$/;
const WRAPPER_FOLDER = packageFile("lib/worktrees/bin");

export function withoutGitRedirects(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !REDIRECTS.test(name)));
}

/** For commands that run in a worktree: their git finds no repository above it, and has a stash of its own. */
export function environmentIn(checkout: Checkout): NodeJS.ProcessEnv {
  const env = withoutGitRedirects(process.env);
  return {
    ...env,
    ...withFirst(WRAPPER_FOLDER, "PATH", env),
    ...withFirst(dirname(checkout.path), "GIT_CEILING_DIRECTORIES", env),
    ...(process.platform === "win32" && withLongPaths(env)),
    PI_SUBAGENT_GIT_DIR: adminDirectory(checkout),
  };
}

/** A worktree lies deeper than the user's own tree, and git on Windows stops at 260 characters unless it is told. */
function withLongPaths({ GIT_CONFIG_COUNT }: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const at = Number(GIT_CONFIG_COUNT) || 0;
  return {
    GIT_CONFIG_COUNT: String(at + 1),
    [`GIT_CONFIG_KEY_${at}`]: "core.longpaths",
    [`GIT_CONFIG_VALUE_${at}`]: "true",
  };
}

/** Where git keeps a worktree's HEAD and index. It takes the name of the directory, which is unique. */
export function adminDirectory({ commonDir, path }: Checkout): string {
  return join(commonDir, "worktrees", basename(path));
}
