import { basename, delimiter, dirname, join } from "node:path";
import { packageFile } from "../package-files.ts";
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
  const before = (first: string, name: string): NodeJS.ProcessEnv => {
    const spelt =
      Object.keys(env).find((other) => process.platform === "win32" && other.toUpperCase() === name) ?? name;
    return { [spelt]: [first, env[spelt]].filter(Boolean).join(delimiter) };
  };
  return {
    ...env,
    ...before(WRAPPER_FOLDER, "PATH"),
    ...before(dirname(checkout.path), "GIT_CEILING_DIRECTORIES"),
    PI_SUBAGENT_GIT_BIN: WRAPPER_FOLDER,
    PI_SUBAGENT_GIT_DIR: adminDirectory(checkout),
  };
}

/** Where git keeps a worktree's HEAD and index. It takes the name of the directory, which is unique. */
export function adminDirectory({ commonDir, path }: Checkout): string {
  return join(commonDir, "worktrees", basename(path));
}
