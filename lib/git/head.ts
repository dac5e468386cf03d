// What a checkout has checked out.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Git } from "./git.ts";

/** By the file in the git directory that shows each. */
const OPERATIONS = {
  "rebase-merge": "rebase",
  "rebase-apply": "rebase",
  MERGE_HEAD: "merge",
  CHERRY_PICK_HEAD: "cherry-pick",
  REVERT_HEAD: "revert",
};

export interface Head {
  commit: string;
  /** Undefined on a detached HEAD. */
  branch: string | undefined;
  /** The git command that has stopped half-way, if any. Aborting it would discard what is written meanwhile. */
  operation: string | undefined;
}

export async function readHead(git: Git): Promise<Head> {
  const [found, branch] = await Promise.all([git.run(["rev-parse", "HEAD", "--absolute-git-dir"]), currentBranch(git)]);
  const [commit = "", gitDir = ""] = found.split("\n");
  const [, operation] = Object.entries(OPERATIONS).find(([file]) => existsSync(join(gitDir, file))) ?? [];
  return { commit, branch, operation };
}

export async function currentBranch(git: Git): Promise<string | undefined> {
  return (await git.run(["branch", "--show-current"])) || undefined;
}

/** Those of the commits that are in the history of `tip`. Any of them, and `tip`, may be missing from the repository. */
export async function commitsIn(git: Git, tip: string, commits: string[]): Promise<Set<string>> {
  if (commits.length === 0) return new Set();
  const [found, ...resolved] = await git.resolveAll([tip, ...commits]);
  const known = resolved.filter((commit) => commit !== undefined);
  if (!found || known.length === 0) return new Set();
  const outside = await git.run(["rev-list", "--stdin"], { input: `${[...known, `^${found}`].join("\n")}\n` });
  const isOutside = new Set(outside.split("\n"));
  return new Set(known.filter((commit) => !isOutside.has(commit)));
}
